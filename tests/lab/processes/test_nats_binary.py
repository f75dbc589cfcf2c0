"""Getting a nats-server from Debian, with stand-ins for apt's programs on PATH."""

import os
import platform
import shutil

import pytest

from sagalab.lab.processes.nats_binary import find_nats_server, version_of

APT_GET = """#!/bin/sh
case "$*" in
indextargets*) echo "bookworm file:/mirror/"; echo "bookworm-security file:/security/" ;;
*update*) [ ! -e "$HOME/offline" ] || { echo "E: Failed to fetch" >&2; exit 100; } ;;
*download*) [ ! -e "$HOME/offline" ] && cat sources.list >"$HOME/sources" && : >nats-server.deb ;;
esac
"""
DPKG_DEB = """#!/bin/sh
mkdir -p root/usr/sbin && cp "$HOME/packaged" root/usr/sbin/nats-server
"""


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def test_a_server_cached_by_an_earlier_release_is_used_only_while_offline(
    tmp_path, monkeypatch, capsys
):
    write_program(tmp_path / "bin/apt-get", APT_GET)
    write_program(tmp_path / "bin/dpkg-deb", DPKG_DEB)
    write_program(tmp_path / "packaged", "#!/bin/sh\necho nats-server: v2.15.1")
    write_program(tmp_path / "sagalab/nats-server", "#!/bin/sh\necho nats-server: v2.9.10")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("SAGALAB_NATS_SERVER", raising=False)
    debian = {"ID": "debian", "VERSION_CODENAME": "bookworm"}
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: debian)
    if shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin"):
        pytest.skip("an installed nats-server comes before any that is fetched")

    (tmp_path / "offline").touch()
    assert version_of(find_nats_server()) == (2, 9, 10)
    assert "Failed to fetch" in capsys.readouterr().err

    (tmp_path / "offline").unlink()
    assert version_of(find_nats_server()) == (2, 15, 1)
    keys = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg"
    assert (tmp_path / "sources").read_text() == f"deb [{keys}] file:/mirror/ forky main\n"

    (tmp_path / "offline").touch()
    assert version_of(find_nats_server()) == (2, 15, 1)
