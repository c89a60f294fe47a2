"""Loading a model by name, against a hub on loopback."""

import errno

import pytest
from huggingface_hub import constants

from pipeline import console
from pipeline.data.errors import UserError
from pipeline.extractors.dinov2 import Dinov2
from pipeline.extractors.weights import WeightFinder
from pipeline.models.backbones.causal import load_backbone
from pipeline.models.settings import TrainSettings
from pipeline.tracks.choice import encoder_spec
from tests.web.stand_in_hub import COMMIT, padded_copy, stand_in_hub


@pytest.fixture
def hub(tiny_backbone, tmp_path, monkeypatch):
    with stand_in_hub(folder=tiny_backbone) as server:
        address = server.address
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)  # it keeps the first address
        yield server


def backbone(revision=None):
    return load_backbone("maker/model", TrainSettings(), revision)


def test_a_downloaded_model_loads_without_a_request(hub):
    _, downloaded = backbone()
    assert hub.requests
    hub.requests.clear()
    for revision in (None, COMMIT):
        assert backbone(revision)[1].encode("a red square") == downloaded.encode("a red square")
    assert hub.requests == []


@pytest.mark.parametrize("lost", ["model.safetensors", "tokenizer.json"])
def test_a_download_that_was_stopped_is_completed(lost, hub, tmp_path):
    backbone()
    (path := next(tmp_path.glob(f"hub/*/snapshots/*/{lost}"))).unlink()
    backbone()
    assert path.exists()


@pytest.mark.parametrize(
    "load",
    [
        backbone,
        lambda: WeightFinder({}, None).find(Dinov2.weights[0], None),
        lambda: encoder_spec("maker/model", WeightFinder({}, None), []),
    ],
    ids=["backbone", "extractor", "encoder"],
)
@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        ((401, "GatedRepo"), "gated model.\nAsk for access at http.*hf auth login"),
        ((403, "GatedRepo"), "gated model"),
        ((401, "RepoNotFound"), "no public model"),
        ((403, ""), "refuses access"),
        ((503, ""), "HTTP 503"),
    ],
)
def test_the_hubs_reason_is_named_and_not_called_a_connection_problem(load, refusal, words, hub):
    hub.refusal = refusal
    with pytest.raises(UserError, match=words) as error:
        load()
    assert "connection" not in str(error.value)


def test_a_mistyped_folder_is_not_looked_for_on_the_hub(hub, tmp_path):
    with pytest.raises(UserError, match="no such folder"):
        load_backbone(str(tmp_path / "absent"), TrainSettings())
    assert hub.requests == []


def test_a_download_reports_no_usage_and_leaves_the_users_setting_alone(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    backbone()
    assert hub.clients and not any("torch" in client or "agent" in client for client in hub.clients)
    assert constants.HF_HUB_DISABLE_TELEMETRY is False


def test_a_dry_run_sizes_a_download_without_making_it(hub, tiny_backbone, tmp_path):
    finder = WeightFinder({}, None, skipped={})
    assert finder.skips("maker/model", None)
    assert finder.skipped == {"maker/model": sum(path.stat().st_size for path in tiny_backbone.iterdir())}
    assert not list(tmp_path.glob("hub/*/blobs/*"))


@pytest.fixture
def held_hub(hub, tiny_backbone, tmp_path):
    """Its model has 25 MB of weights, and stops after the first 10 until `flowing` is set."""
    hub.folder = padded_copy(tiny_backbone, tmp_path / "padded", 25)
    hub.flowing.clear()
    return hub


def test_a_watcher_is_told_the_bytes_so_far_and_in_all(held_hub):
    reports = {}

    def watcher(share, title):
        reports[title] = share
        if share:
            held_hub.flowing.set()

    with console.progress_to(watcher):
        backbone()
    assert reports["Downloading maker/model: 10 MB of 25 MB"] == pytest.approx(0.42, abs=0.01)
    assert list(reports.items())[-1] == ("Downloading maker/model: 25 MB of 25 MB", 1)
    assert not any("torch" in client or "agent" in client for client in held_hub.clients)


def test_a_download_whose_watcher_gave_up_is_followed_again_and_not_begun_again(held_hub):
    def giving_up(share, _):
        if share:
            raise KeyboardInterrupt

    with console.progress_to(giving_up), pytest.raises(KeyboardInterrupt):
        backbone()
    shares = []
    with console.progress_to(lambda share, _: (shares.append(share), held_hub.flowing.set())):
        backbone()
    assert shares[0] == pytest.approx(0.42, abs=0.01)
    assert shares[-1] == 1


def test_a_watched_download_that_fails_names_its_cause(hub, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", full_disk)
    with console.progress_to(lambda *_: None), pytest.raises(UserError, match="No space left on device"):
        backbone()


@pytest.mark.parametrize(
    ("byte_count", "text"), [(0, "0 MB"), (420_000, "0.4 MB"), (290_400_000, "290 MB"), (2_320_000_000, "2.3 GB")]
)
def test_sizes_are_written_as_people_say_them(byte_count, text):
    assert console.size(byte_count) == text
