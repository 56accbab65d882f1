"""Keys as people have them, and keys that were rotated."""

from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import gotp

from .conftest import TINY, TRUST, words


@pytest.mark.parametrize("form", [forms.PrivateFormat.OpenSSH, forms.PrivateFormat.PKCS8], ids=["OpenSSH", "PKCS8"])
@pytest.mark.parametrize("passphrase", [None, "open sesame"])
def test_a_key_from_another_tool(cli, monkeypatch, form, passphrase):
    private = Ed25519PrivateKey.generate()
    lock = forms.BestAvailableEncryption(passphrase.encode()) if passphrase else forms.NoEncryption()
    Path("id").write_bytes(private.private_bytes(forms.Encoding.PEM, form, lock))
    line = private.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    Path("me.pub").write_bytes(line + b" me@here\n")
    attest = ("attest", "hi", "--key", "id", "--out", "x.gotp", *TINY)
    if passphrase:
        assert "GOTP_KEY_PASSPHRASE" in cli(*attest, status=2).err
        monkeypatch.setenv("GOTP_KEY_PASSPHRASE", "wrong")
        assert "does not open" in cli(*attest, status=2).err
        monkeypatch.setenv("GOTP_KEY_PASSPHRASE", passphrase)
    cli(*attest)
    cli("verify", "x.gotp", *TRUST)
    cli("key", "rotate", "--key", "id", "--out", "next")
    assert (b"ENCRYPTED" in Path("next.key").read_bytes()) == bool(passphrase)


def test_a_rotated_key_spoils_no_log(cli, fill, tiny):
    fill(words(2))
    running = gotp.Log("log.db", "me.key")
    cli("key", "rotate", "--key", "me.key", "--out", "next")
    with pytest.raises(gotp.InputError, match="was rotated"):
        running.attest(tiny, "by a writer that was running")
    assert "was rotated" in cli("attest", "hi", "--log", "log.db", "--key", "me.key", *TINY, status=2).err
    fill(words(2, 1), key="next.key")
    assert cli("audit", "log.db", *TRUST).json["reproduced"] == 4


def test_a_line_cannot_loop_or_branch(key):
    first = Ed25519PrivateKey.generate()
    with pytest.raises(gotp.InputError, match="cannot follow"):
        gotp.SigningKey(first).successor().successor(first)
    key.rotate("second")
    with pytest.raises(gotp.InputError, match="was rotated"):
        gotp.SigningKey.load("me.key").rotate("another")
