"""The manifests, against a real kube-apiserver."""

import shutil
import subprocess
import sys
import uuid
from importlib.metadata import version

import pytest
import yaml

from tests.support.daemon import command
from tests.support.kubernetes import example_chart, kubernetes_api, kustomize, pod_of
from tests.support.monitoring import DEPLOY, documented_yaml
from tests.support.needs import program
from triton_watchdog.config.daemon import Settings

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
    with kubernetes_api(tmp_path_factory.mktemp("kubernetes")) as api:
        yield api.create


@pytest.fixture
def apply(create):
    def apply(documents, pod_security="baseline"):
        """Creates them and their pods in a new namespace. Returns what the server refused or warned of."""
        name = uuid.uuid4().hex
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": pod_security}}
        assert create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).status == 201
        pods = [pod_of(one) for one in documents if one["kind"] in ("Deployment", "StatefulSet")]
        replies = [create(one, name) for one in (*documents, *pods)]
        refusals = [reply.json()["message"] for reply in replies if reply.status != 201]
        return refusals + [reply.headers["Warning"] for reply in replies if "Warning" in reply.headers]

    return apply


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
    return kustomize(folder)[original["kind"]]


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
        deployment({"name": "server"}) | {"kind": "StatefulSet"},
    ],
    ids=["bare", "other containers", "its own shm", "a StatefulSet"],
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
    assert not {"readinessProbe", "startupProbe", "livenessProbe"} & set(sidecar)
    assert set(sidecar["resources"]["limits"]) == {"cpu", "memory"}


def test_the_pod_monitor_selects_the_sidecars_port():
    built = kustomize(EXAMPLE)
    pod, monitor = pod_of(built["Deployment"]), built["PodMonitor"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    ports = [port["name"] for port in pod["spec"]["initContainers"][0]["ports"]]
    assert [endpoint["port"] for endpoint in monitor["podMetricsEndpoints"]] == ports


def test_the_generated_files_are_current(tmp_path):
    program("helm")
    copy = shutil.copytree(DEPLOY, tmp_path / "deploy")
    subprocess.run([sys.executable, copy / "kubernetes/generate.py"], check=True)
    for file in copy.rglob("*.yaml"):
        assert file.read_text() == (DEPLOY / file.relative_to(copy)).read_text(), (
            "run deploy/kubernetes/generate.py"
        )
    rules = yaml.safe_load((DEPLOY / "prometheus/rules.yaml").read_text())
    assert kustomize(EXAMPLE)["PrometheusRule"]["spec"] == rules


def test_the_documented_patch_is_accepted(apply, tmp_path):
    original = deployment({"name": "main"})
    built = with_sidecar(tmp_path / "patched", original, documented_yaml("More permissions"))
    assert built != with_sidecar(tmp_path / "plain", original)
    assert apply([built], "privileged") == []


EVERYTHING = {
    "heap": True,
    "gpu": "nri",
    "state": {"claim": "records"},
    "actions": {
        "allowModels": ["a*", "b"],
        "recycleOnLeak": True,
        "sleepIdleAfter": "2h",
        "restartTriton": True,
    },
    "sinks": {"alertmanagerUrls": ["http://a:9093", "http://b:9093"]},
    "monitoring": {"enabled": True, "labels": {"release": "stack"}},
    "settings": {
        "confirm_after": "1h",
        "max-actions-per-day": 4,
        "memory_limit": 20_000_000_000,
        "dry_run": True,
    },
}
OPENSHIFT = "--api-versions=security.openshift.io/v1"
VARIANTS = {
    "default": {},
    "bare": {
        "triton-watchdog": {"probe": False, "gpu": "none", "models": {"volume": ""}, "sinks": {"secret": ""}}
    },
    "heap alone": {"triton-watchdog": {"probe": False, "heap": True}},
    "everything": {"triton-watchdog": EVERYTHING},
    "StatefulSet": {"kind": "StatefulSet", "triton-watchdog": {"state": {"claimTemplate": True}}},
}


@pytest.mark.parametrize("flags", [(), (OPENSHIFT,)], ids=["Kubernetes", "OpenShift"])
@pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)
def test_every_variant_of_the_chart_is_accepted_under_restricted(apply, values, flags):
    built = example_chart(values, *flags)
    assert apply([one for kind, one in built.items() if kind not in OPERATOR_KINDS], "restricted") == []
    assert any(key in str(built) for key in ("runAsUser", "runAsGroup", "fsGroup")) != bool(flags)


def test_the_pod_that_kserve_would_make_is_accepted_under_restricted(apply):
    built = example_chart(
        {"storageUri": "s3://bucket/models", "triton-watchdog": EVERYTHING}, "-f", "kserve.yaml"
    )
    runtime, predictor = built["ServingRuntime"]["spec"], built["InferenceService"]["spec"]["predictor"]
    # KServe takes the containers and volumes from the runtime, and the rest from the predictor.
    pod = {key: value for key, value in predictor.items() if key not in ("model", "minReplicas")}
    made = deployment(*runtime["containers"], volumes=runtime["volumes"], **pod)
    assert apply([made, built["ConfigMap"]], "restricted") == []
    assert runtime["containers"][0]["name"] == "kserve-container"
    assert "--http-port=8080" in runtime["containers"][0]["args"]
    assert built["ConfigMap"]["data"]["TRITON_WATCHDOG_TRITON_URL"].endswith(":8080")


def test_the_charts_values_become_settings(monkeypatch):
    for name, value in example_chart({"triton-watchdog": EVERYTHING})["ConfigMap"]["data"].items():
        monkeypatch.setenv(name, value)
    settings = Settings()
    assert (settings.allow_model, settings.recycle_on_leak, settings.sleep_idle_after) == (
        ("a*", "b"),
        True,
        7200,
    )
    assert (settings.confirm_after, settings.max_actions_per_day, settings.memory_limit) == (3600, 4, 2e10)
    assert settings.dry_run and len(settings.alertmanager_url) == 2


def test_the_chart_refuses_a_misspelt_value():
    with pytest.raises(AssertionError, match="recycleOnLeek"):
        example_chart({"triton-watchdog": {"actions": {"recycleOnLeek": True}}})


def test_the_documented_liveness_probe_is_the_charts():
    (triton,) = pod_of(example_chart({"triton-watchdog": EVERYTHING})["Deployment"])["spec"]["containers"]
    assert yaml.safe_load(documented_yaml("Restarting Triton")).items() <= triton.items()


def test_the_charts_have_the_packages_version():
    for chart in (DEPLOY / "helm").glob("*/Chart.yaml"):
        assert yaml.safe_load(chart.read_text())["version"] == version("triton-watchdog")
