import random
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from hopstream.stages.sources.datasets import download as downloads
from hopstream.stages.sources.datasets import ogb_sets, small
from hopstream.stages.sources.datasets.download import DownloadError, bytes_fetched, download, remote_length
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from support.http_server import serving

BODY = random.Random(0).randbytes(200_000)


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "PAUSE_SECONDS", (0, 0))

    def fetch(site, **options):
        download(f"{site.url}/file", tmp_path / "file", Runtime(1 << 30), **options)
        return (tmp_path / "file").read_bytes()

    return fetch


def test_resumes_for_as_long_as_it_gains_ground(fetch, tmp_path):
    with serving({"file": BODY}, faults=["drop", 503, "drop", "drop", "drop"]) as site:
        assert fetch(site) == BODY
    assert site.starts[:2] == [0, len(BODY) // 2 - 1]
    assert site.starts == sorted(site.starts)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_times_out_on_a_server_that_falls_silent(fetch, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5)
    with serving({"file": BODY}, faults=["stall"]) as site:
        assert fetch(site) == BODY
    assert site.starts[-1] == len(BODY) // 2 - 1


def test_starts_again_where_the_server_has_no_ranges(fetch):
    with serving({"file": BODY}, faults=["drop"], ranges=False) as site:
        assert fetch(site) == BODY


@pytest.mark.parametrize("later", [BODY, BODY[::-1], BODY[:100]], ids=["same", "changed", "shorter"])
def test_a_later_run_carries_on_only_with_the_same_file(fetch, tmp_path, later):
    with serving({"file": BODY}, faults=["drop", 503, 503]) as site:
        with pytest.raises(DownloadError, match=r"503.*from byte 100,000"):
            fetch(site)
        assert not (tmp_path / "file").exists()
        site.files["file"] = later
        assert fetch(site) == later
    assert (site.starts[-1] > 0) == (later == BODY)


def test_a_run_stopped_during_the_check_fetches_nothing_twice(fetch):
    def interrupt(path):
        raise KeyboardInterrupt

    with serving({"file": BODY}) as site:
        with pytest.raises(KeyboardInterrupt):
            fetch(site, check=interrupt)
        assert fetch(site) == BODY
    assert site.starts == [0, len(BODY) - 1]


def test_what_fails_its_check_is_not_kept(fetch, tmp_path):
    def refuse(path):
        raise InputError("corrupt")

    with serving({"file": BODY}) as site, pytest.raises(InputError, match="corrupt"):
        fetch(site, check=refuse)
    assert not list(tmp_path.iterdir())
    assert bytes_fetched(tmp_path / "file") == 0


def test_an_existing_file_is_left_alone(fetch, tmp_path):
    (tmp_path / "file").write_bytes(b"mine")
    with serving({"file": BODY}) as site:
        assert fetch(site) == b"mine"
    assert site.starts == []


def test_runs_that_share_a_folder_download_once(fetch):
    with serving({"file": BODY}) as site, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fetch, [site] * 4)) == [BODY] * 4
    assert site.starts == [0]


def test_a_wrong_address_is_not_retried(fetch):
    with serving({}) as site, pytest.raises(InputError, match=r"404.*source\.url"):
        fetch(site)
    assert site.starts == [0]
    with pytest.raises(InputError, match="not an http"):
        remote_length("data/archive.zip")


@pytest.mark.parametrize("behaviour", [{}, {"head": False}, {"head": False, "ranges": False}])
def test_remote_length(behaviour):
    with serving({"file": BODY}, **behaviour) as site:
        assert remote_length(f"{site.url}/file") == len(BODY)


def test_a_download_begun_over_http_resumes_over_https(fetch, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*words.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving({"file": BODY}, faults=["drop", 503, 503]) as site, pytest.raises(DownloadError):
        fetch(site)
    with serving({"file": BODY}, tls=tls) as site:
        with pytest.raises(DownloadError, match="certificate verify failed"):
            fetch(site)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert fetch(site) == BODY
    assert site.starts == [len(BODY) // 2 - 1]


def test_published_files_come_over_https():
    assert all(origin.startswith("https://") for origin in (ogb_sets.ORIGIN, small.GITHUB))
