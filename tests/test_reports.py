"""The HTML pages, in Chromium."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from gotp import Attester, Pack
from gotp.log.store import Log

HOSTILE = "<img src=x onerror=alert(1)>$\\bad{$"


@pytest.fixture
def visit():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))

        def text_of(name):
            page.goto(Path(name).resolve().as_uri())
            assert page.evaluate("document.images.length && [...document.images].every(it => it.naturalWidth > 100)")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert all(url.startswith("data:") or url.endswith(".html") for url in requests)
            return page.inner_text("body")

        yield text_of


def test_every_page_stands_alone_and_keeps_text_as_text(cli, real, visit):
    header = real.pack.header
    terms = (replace(header.terms[0], name=HOSTILE), *header.terms[1:])
    evidence = header.evidence.replace('"honesty"', json.dumps(HOSTILE))
    pack = Pack.build(replace(header, name=HOSTILE, terms=terms, evidence=evidence), real.pack.arrays)
    Path("x.gotpack").write_bytes(pack.data)
    attester = Attester(real.model, pack, real.key)
    attested = attester.generate(HOSTILE + " secret", 6, per_token=True)
    attested.save("x.gotp")
    Log("log.db", real.key, "<b>origin</b>").attest(attester, "secret")

    cli("pack", "report", "x.gotpack", "--out", "pack.html")
    assert all(it in visit("pack.html") for it in (HOSTILE, "Dose and response", "Coverage of held-out rows"))
    cli("show", "x.gotp", "--pack", "x.gotpack", "--html", "x.html")
    assert "secret" not in Path("x.html").read_text()
    cli("show", "x.gotp", "--pack", "x.gotpack", "--html", "x.html", "--with-text")
    assert all(it in visit("x.html") for it in (HOSTILE + " secret", "Token by token", "Nothing here has been checked"))
    cli("audit", "log.db", "--trust", "me.pub", "--pack", "x.gotpack", "--html", "audit.html")
    assert all(it in visit("audit.html") for it in ("<b>origin</b>", "1 of 1 reproduced"))
    assert {Path(name).stat().st_mode & 0o777 for name in ("x.html", "audit.html")} == {0o600}
