"""The manifests, against a real kube-apiserver."""

import shutil
import uuid

import pytest
import yaml

from tests.support.daemon import command
from tests.support.monitoring import DEPLOY, documented_yaml, kubernetes_api, kustomize, output_of

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("kubernetes")]

EXAMPLE = DEPLOY / "kubernetes/example"
OPERATOR_KINDS = {"PodMonitor", "PrometheusRule"}  # their schemas come with the Prometheus Operator
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@pytest.fixture(scope="module")
def create(tmp_path_factory):
    with kubernetes_api(tmp_path_factory.mktemp("kubernetes")) as create:
        yield create


@pytest.fixture
def apply(create):
    def apply(documents, pod_security="baseline"):
        """Creates them and their pods in a new namespace. Returns what the server refused or warned of."""
        name = uuid.uuid4().hex
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": pod_security}}
        assert create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).status == 201
        pods = [pod_of(one) for one in documents if one["kind"] == "Deployment"]
        replies = [create(one, name) for one in (*documents, *pods)]
        refusals = [reply.json()["message"] for reply in replies if reply.status != 201]
        return refusals + [reply.headers["Warning"] for reply in replies if "Warning" in reply.headers]

    return apply


def pod_of(deployment):
    template = deployment["spec"]["template"]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        **template,
        "metadata": {"name": "pod", **template["metadata"]},
    }


def deployment(*containers, **pod):
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "models", "labels": {"triton-watchdog": "enabled"}},
        "spec": {
            "selector": {"matchLabels": {"app": "models"}},
            "template": {
                "metadata": {"labels": {"app": "models"}},
                "spec": {"containers": [{"image": "image", **one} for one in containers], **pod},
            },
        },
    }


def with_sidecar(folder, original, patch=None):
    shutil.copytree(DEPLOY / "kubernetes/sidecar", folder / "sidecar")
    (folder / "original.yaml").write_text(yaml.safe_dump(original))
    kustomization = {"resources": ["original.yaml"], "components": ["sidecar"]}
    kustomization["patches"] = [{"patch": patch, "target": {"kind": "Deployment"}}] if patch else []
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    return kustomize(folder)["Deployment"]


def shm_volume(container):
    (volume,) = (mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == "/dev/shm")
    return volume


def test_the_example_is_accepted(apply):
    built = kustomize(EXAMPLE)
    assert set(built) == {"ConfigMap", "Deployment", "PersistentVolumeClaim", "Service", *OPERATOR_KINDS}
    assert apply([one for kind, one in built.items() if kind not in OPERATOR_KINDS]) == []


def test_the_examples_probe_is_written_where_triton_mounts_it_and_shares_a_folder_with_the_sidecar(tmp_path):
    pod = pod_of(kustomize(EXAMPLE)["Deployment"])["spec"]
    (sidecar, writer), (triton,) = pod["initContainers"], pod["containers"]
    assert (triton["name"], writer["image"]) == ("server", sidecar["image"])
    # Each absolute path is moved below tmp_path.
    assert command(*(f"{tmp_path}{one}" if one[0] == "/" else one for one in writer["args"])).returncode == 0
    code, shared = writer["volumeMounts"]
    mounted = {mount["subPath"] for mount in triton["volumeMounts"] if mount["name"] == code["name"]}
    assert mounted == {path.name for path in (tmp_path / code["mountPath"][1:]).iterdir()}
    (preloaded,) = (one["value"] for one in triton["env"] if one["name"] == "LD_PRELOAD")
    assert preloaded in [mount["mountPath"] for mount in triton["volumeMounts"]]
    for container in (triton, sidecar):
        (folder,) = (one["value"] for one in container["env"] if one["name"] == "TRITON_WATCHDOG_PROBE_DIR")
        volumes = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
        assert folder.startswith(f"{shared['mountPath']}/") and volumes[shared["mountPath"]] == shared["name"]
        assert (tmp_path / folder[1:]).stat().st_mode & 0o7777 == 0o3777
    assert writer["securityContext"]["runAsGroup"] == sidecar["securityContext"]["runAsGroup"]


def test_the_server_would_notice_a_mistake(apply):
    assert "unknown field" in apply([deployment({"name": "triton"}, shareProcessNamespaces=True)])[0]
    assert "violates PodSecurity" in apply([deployment({"name": "triton"})], "restricted")[0]


@pytest.mark.parametrize(
    "original",
    [
        deployment({"name": "triton"}),
        deployment(
            {"name": "inference"}, {"name": "proxy"}, initContainers=[{"name": "fetch", "image": "image"}]
        ),
        deployment(
            {"name": "server", "volumeMounts": [{"name": "shared", "mountPath": "/dev/shm"}]},
            volumes=[{"name": "shared", "emptyDir": {"medium": "Memory"}}],
        ),
    ],
    ids=["bare", "other containers", "its own shm"],
)
def test_the_component_fits_an_existing_deployment(apply, tmp_path, original):
    built = with_sidecar(tmp_path, original)
    assert apply([built]) == []
    before, pod = pod_of(original)["spec"], pod_of(built)["spec"]
    sidecar, *others = pod["initContainers"]
    triton = pod["containers"][0]
    assert others == before.get("initContainers", [])
    assert [one["name"] for one in pod["containers"]] == [one["name"] for one in before["containers"]]
    volume = next(one for one in pod["volumes"] if "downwardAPI" in one)
    [item] = volume["downwardAPI"]["items"]
    folder = next(one["mountPath"] for one in sidecar["volumeMounts"] if one["name"] == volume["name"])
    assert item["resourceFieldRef"]["containerName"] == triton["name"]
    assert {"name": "TRITON_WATCHDOG_MEMORY_LIMIT_FILE", "value": f"{folder}/{item['path']}"} in sidecar[
        "env"
    ]
    assert shm_volume(sidecar) == shm_volume(triton)


def test_a_deployment_without_the_label_is_left_alone(tmp_path):
    original = deployment({"name": "triton"}) | {"metadata": {"name": "other"}}
    assert with_sidecar(tmp_path, original) == original


def test_the_sidecar_takes_nothing_from_triton(apply, create, tmp_path):
    resources = {"limits": {"cpu": "1", "memory": "1Gi"}}
    built = with_sidecar(
        tmp_path, deployment({"name": "triton", "securityContext": RESTRICTED, "resources": resources})
    )
    assert apply([built], "restricted") == []
    assert create(pod_of(built), "kube-system").json()["status"]["qosClass"] == "Guaranteed"
    (sidecar,) = pod_of(built)["spec"]["initContainers"]
    assert sidecar["restartPolicy"] == "Always"
    assert not {"readinessProbe", "startupProbe"} & set(sidecar)
    assert set(sidecar["resources"]["limits"]) == {"cpu", "memory"}


def test_the_pod_monitor_selects_the_sidecars_port():
    built = kustomize(EXAMPLE)
    pod, monitor = pod_of(built["Deployment"]), built["PodMonitor"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    ports = [port["name"] for port in pod["spec"]["initContainers"][0]["ports"]]
    assert [endpoint["port"] for endpoint in monitor["podMetricsEndpoints"]] == ports


def test_the_prometheus_rule_is_current():
    rules = yaml.safe_load((DEPLOY / "prometheus/rules.yaml").read_text())
    assert kustomize(EXAMPLE)["PrometheusRule"]["spec"] == rules, (
        "run deploy/kubernetes/monitoring/wrap-rules"
    )


@pytest.mark.parametrize(
    ("heading", "pod_security"),
    [("More permissions", "privileged"), ("Watching a client from its own pod", "baseline")],
)
def test_the_documented_patches_are_accepted(apply, tmp_path, heading, pod_security):
    original = deployment({"name": "main"})
    built = with_sidecar(tmp_path / "patched", original, documented_yaml(heading))
    assert built != with_sidecar(tmp_path / "plain", original)
    assert apply([built], pod_security) == []


def test_the_documented_liveness_probe_is_accepted(apply):
    assert (
        apply([deployment({"name": "triton", **yaml.safe_load(documented_yaml("Restarting Triton"))})]) == []
    )


def test_the_documented_helm_lines_give_the_components_pod(apply, tmp_path):
    original = deployment({"name": "server"})
    chart = tmp_path / "chart"
    (chart / "templates").mkdir(parents=True)
    shutil.copy(DEPLOY / "kubernetes/sidecar/sidecar.yaml", chart / "triton-watchdog.yaml")
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: models, version: 1.0.0}")
    (chart / "values.yaml").write_text("watchdogImage: triton-watchdog")
    head = yaml.safe_dump({**original, "spec": {"selector": original["spec"]["selector"]}})
    lines = (
        documented_yaml("Helm")
        .replace("# your labels", "app: models")
        .replace("# your settings", "image: image")
    )
    (chart / "templates/deployment.yaml").write_text(head + lines)
    rendered = yaml.safe_load(output_of("helm", "template", chart))
    assert rendered == with_sidecar(tmp_path, original)
    assert apply([rendered]) == []
