"""The Helm chart as Helm renders it. Its daemon runs outside a cluster."""

import base64
import re

import kubernetes_validate
import pytest
import yaml

from tests.support.helpers import ROOT, eventually, execute, unique
from tests.support.programs import program

CHART = ROOT / "deploy/helm/otelquorum"
GUIDE = (ROOT / "docs/kubernetes.md").read_text()
PRODUCTION = yaml.safe_load(re.search(r"```yml\n(.*?)```", GUIDE, re.DOTALL)[1])
EVERYTHING = {
    "settings": {"tls": {"cert_file": "/tls/c", "key_file": "/tls/k", "client_ca_file": "/tls/a"}},
    "envFromSecrets": ["more"],
    "persistence": {"storageClass": "fast"},
    "imagePullSecrets": [{"name": "registry"}],
    "podAnnotations": {"a": "b"},
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"operator": "Exists"}],
    "extraVolumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
    "extraVolumeMounts": [{"name": "tls", "mountPath": "/tls"}],
}
TOKENS = {"token": "a" * 32, "ingest-token": "i" * 32, "read-token": "r" * 32}


def helm(verb, values, *arguments):
    command = program("helm", how="conda-forge has it, as kubernetes-helm")
    return execute(command, verb, *arguments, CHART, "--values=-", stdin=yaml.safe_dump(values))


def rendered(values, release="otelquorum"):
    result = helm("template", values, release)
    assert result.returncode == 0, result.stderr
    return list(filter(None, yaml.safe_load_all(result.stdout)))


def one(resources, kind):
    return next(each for each in resources if each["kind"] == kind)


class Pod:
    """What the kubelet would give the container, with its mounts under a folder."""

    def __init__(self, folder, resources, secrets):
        self.template = one(resources, "Deployment")["spec"]["template"]
        [self.container] = self.template["spec"]["containers"]
        self._root = folder
        for mount in self.container["volumeMounts"]:
            (folder / mount["mountPath"][1:]).mkdir(parents=True)
        self.mount(one(resources, "ConfigMap"))
        self.environment = {}
        for each in self.container["env"]:
            if source := each.get("valueFrom", {}).get("secretKeyRef"):
                value = secrets[source["name"]][source["key"]]
            else:
                value = re.sub("/(etc|data)/", rf"{folder}/\1/", each["value"])
            self.environment[each["name"]] = value

    def mount(self, config_map):
        """The kubelet writes a new folder, and then swaps the link `..data` to it."""
        folder = self._root / "etc/otelquorum"
        (version := folder / unique("..version")).mkdir()
        for name, text in config_map["data"].items():
            (version / name).write_text(text)
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(f"..data/{name}")
        (folder / "..new").symlink_to(version.name)
        (folder / "..new").replace(folder / "..data")

    def probes(self, daemon):
        probes = (self.container[f"{kind}Probe"] for kind in ("startup", "liveness", "readiness"))
        return {daemon.request("GET", probe["httpGet"]["path"]).status for probe in probes}


def get(daemon, path, token):
    return daemon.request("GET", path, headers={"Authorization": f"Bearer {token}"})


@pytest.mark.parametrize("values", [PRODUCTION, EVERYTHING], ids=["production", "everything"])
def test_it_lints_and_fits_the_schemas(values):
    assert helm("lint", values, "--strict").returncode == 0
    resources = rendered(values, "x" * 53)  # the longest name that Helm allows
    assert max(len(each["metadata"]["name"]) for each in resources) <= 63
    version = kubernetes_validate.latest_version()
    for each in resources:
        if not each["apiVersion"].startswith("monitoring."):
            kubernetes_validate.validate(each, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(one(resources, "Service") | {"sepc": {}}, version, strict=True)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"replicas": 2}, "needs PostgreSQL"),
        ({"replica": 2}, "replica"),
        ({"settings": {"token": "x"}}, "would be stored in a ConfigMap"),
        ({"settings": {"notify": [{"name": "a", "url": "x"}]}}, "the url in settings.notify"),
        ({"settings": {"loki": {"password": "x"}}}, "the password in settings.loki"),
        ({"settings": {"database": "postgresql://a:b@c/d"}}, "postgresql.existingSecret"),
        ({"settings": {"http": "0.0.0.0:80"}}, "the chart sets the listeners"),
    ],
)
def test_values_that_cannot_work_are_refused(values, words):
    result = helm("template", values)
    assert (result.returncode, words in result.stderr) == (1, True)


def test_the_defaults_run_on_sqlite_and_reload_the_policy(start, tmp_path):
    resources = rendered({})
    tokens = {k: base64.b64decode(v).decode() for k, v in one(resources, "Secret")["data"].items()}
    pod = Pod(tmp_path, resources, {"otelquorum": tokens})
    daemon = start(environment=pod.environment)
    assert pod.probes(daemon) == {200}
    assert (tmp_path / "data/otelquorum.db").exists()
    assert get(daemon, "/api/v1/runs", tokens["ingest-token"]).status == 403
    assert pod.template["spec"]["securityContext"]["runAsNonRoot"]

    def template(resources):
        return one(resources, "Deployment")["spec"]["template"]

    with_policy = rendered({"settings": {"workflows": PRODUCTION["settings"]["workflows"]}})
    assert template(with_policy) == pod.template  # so nothing restarts
    assert template(rendered({"settings": {"retention": "1d"}})) != pod.template
    pod.mount(one(with_policy, "ConfigMap"))
    eventually(lambda: b"release_review" in get(daemon, "/api/v1/policy", tokens["token"]).data)


@pytest.mark.costly
def test_the_guides_values_run_replicas_that_prometheus_can_scrape(start, tmp_path, postgres):
    resources = rendered(PRODUCTION)
    assert not {"Secret", "PersistentVolumeClaim"} & {each["kind"] for each in resources}
    secrets = {"otelquorum-tokens": TOKENS, "otelquorum-database": {"url": postgres.new_database()}}
    pod = Pod(tmp_path, resources, secrets)
    monitor = one(resources, "ServiceMonitor")["spec"]
    selector = monitor["selector"]["matchLabels"].items()
    [service] = [
        each
        for each in resources
        if each["kind"] == "Service" and selector <= each["metadata"]["labels"].items()
    ]
    [endpoint] = monitor["endpoints"]
    assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]
    source = endpoint["authorization"]["credentials"]
    for _ in range(one(resources, "Deployment")["spec"]["replicas"]):
        daemon = start(environment=pod.environment)
        assert pod.probes(daemon) == {200}
        assert (
            b"release_review"
            in get(daemon, "/metrics", secrets[source["name"]][source["key"]]).data
        )

    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())
    assert one(resources, "PrometheusRule")["spec"] == rules
