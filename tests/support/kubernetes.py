"""A real kube-apiserver, and what Kustomize and Helm make of the shipped files."""

import json
import secrets
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import trustme
import urllib3
import yaml

from tests.support.monitoring import DEPLOY, Programs, output_of
from tests.support.needs import program


def by_kind(text):
    return {one["kind"]: one for one in yaml.safe_load_all(text)}


def kustomize(folder):
    return by_kind(output_of("kustomize", "build", folder))


def example_chart(values, *flags, release="triton"):
    with tempfile.TemporaryDirectory() as folder:
        chart = shutil.copytree(DEPLOY / "helm", Path(folder, "helm")) / "example"
        output_of("helm", "dependency", "update", "--skip-refresh", chart)
        return by_kind(
            output_of(
                "helm", "template", release, ".", *flags, "-f-", input=yaml.safe_dump(values), cwd=chart
            )
        )


def pod_of(workload, name="pod"):
    """As its controller would make it."""
    template = workload["spec"]["template"]
    claims = [one["metadata"]["name"] for one in workload["spec"].get("volumeClaimTemplates", ())]
    volumes = [{"name": one, "persistentVolumeClaim": {"claimName": one}} for one in claims]
    spec = template["spec"] | {"volumes": [*template["spec"].get("volumes", ()), *volumes]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **template["metadata"]},
        "spec": spec,
    }


class Api:
    token = secrets.token_hex()

    def __init__(self, port, client):
        self.port, self._client = port, client

    def kubeconfig(self, host):
        cluster = {"server": f"https://{host}:{self.port}", "insecure-skip-tls-verify": True}
        return {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }

    def request(self, method, path, document=None):
        headers = dict(self._client.headers)
        if method == "PATCH":
            headers["Content-Type"] = "application/strategic-merge-patch+json"
        body = None if document is None else json.dumps(document)
        return self._client.request(
            method, f"https://127.0.0.1:{self.port}/{path}", body=body, headers=headers
        )

    def create(self, document, namespace=None):
        version = document["apiVersion"]
        path = f"{'apis' if '/' in version else 'api'}/{version}" + (
            f"/namespaces/{namespace}" if namespace else ""
        )
        return self.request("POST", f"{path}/{document['kind'].lower()}s?fieldValidation=Strict", document)


@contextmanager
def kubernetes_api(folder):
    """A kube-apiserver with no nodes."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    key, pem, tokens = folder / "key.pem", folder / "certificate.pem", folder / "tokens.csv"
    certificate.private_key_pem.write_to_path(key)
    certificate.cert_chain_pems[0].write_to_path(pem)
    tokens.write_text(f"{Api.token},test,1,system:masters\n")
    headers = {"Authorization": f"Bearer {Api.token}", "Content-Type": "application/json"}
    client = urllib3.PoolManager(
        headers=headers, ca_cert_data=authority.cert_pem.bytes().decode(), timeout=60
    )
    with Programs(folder) as programs:
        etcd, peer = (f"http://{programs.port().address}" for _ in range(2))
        command = [program("etcd"), f"--data-dir={folder / 'etcd'}", f"--initial-cluster=default={peer}"]
        command += [f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"]
        command += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        programs.start("etcd", command, f"{etcd}/health")
        port = programs.port()
        command = [
            program("kube-apiserver"),
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port.number}",
            f"--tls-cert-file={pem}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={tokens}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=test",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--disable-admission-plugins=ServiceAccount",  # no controller here makes the default account
        ]
        programs.start("kube-apiserver", command, f"https://{port.address}/readyz", client=client)

        yield Api(port.number, client)
