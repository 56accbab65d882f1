"""The exact engine against stock `transformers` float32, in turns on the same cores: speed [MODEL...]"""

import sys
import tempfile

import torch

import gotp
from gotp.engine.decoding import Writer, make_decoding
from gotp.probes.corpus_files import short_prompts
from gotp.research.fidelity import load_stock, sample_tokens
from gotp_verifier import Verifier
from gotp_verifier.reading.pooling import Job, pool_all
from gotp_verifier.sources.packs import shipped_packs
from gotp_verifier.wire import cose

from .common import GPT2, LARGER, SMALL, alternate, describe_machine, peak_of_child, report

LENGTHS = (32, 128, 512, 2048, 8192)
STOCK_SCRIPT = """
import sys, torch, transformers
transformers.logging.disable_progress_bar()
model = transformers.AutoModel.from_pretrained(sys.argv[1], dtype=torch.float32)
with torch.inference_mode():
    model(**transformers.AutoTokenizer.from_pretrained(sys.argv[1])(sys.argv[2], return_tensors="pt"))
"""


def compare(name, exact, stock, **settings):
    ours, theirs = alternate(exact, stock, **settings)
    report(name, f"{theirs / ours:6.2f}×   {ours * 1000:9.1f} ms against {theirs * 1000:9.1f} ms")
    return ours, theirs


def engine(model, stock):
    """Stock runs without its unembedding and without a cache, since attesting needs neither."""

    def forward(rows):
        return stock.base_model(torch.tensor(rows), use_cache=False)

    for count in sorted({min(it, model.architecture.context) for it in LENGTHS}):
        tokens = sample_tokens(model.files, count)
        job, long = Job(tokens, [(0, count)]), count > 512
        settings = {"warm": not long, "least": 1 if count > 2048 else 2 if long else 3}
        compare(
            f"{count:,} tokens",
            lambda job=job: list(pool_all(model, [job])),
            lambda it=tokens: forward([it]),
            **settings,
        )

    prompts = [model.files.tokenizer.encode(text) for text in short_prompts()[:256]]
    ordered = sorted(prompts, key=len)
    padded = [
        [row + [0] * (len(ordered[at + 31]) - len(row)) for row in ordered[at : at + 32]] for at in range(0, 256, 32)
    ]
    jobs = [Job(tokens, [(0, len(tokens))]) for tokens in prompts]
    compare("256 short prompts", lambda: list(pool_all(model, jobs)), lambda: [*map(forward, padded)], warm=False)

    prompt, decoding = sample_tokens(model.files, 16), make_decoding(48)
    compare(
        "Generating 48 tokens",
        lambda: Writer(model, [prompt], decoding).write(()),
        lambda: write(stock, prompt, 48),
        warm=False,
        least=2,
    )


def write(stock, prompt, count):
    ids = torch.tensor([prompt])
    settings = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False, "pad_token_id": 0}
    return stock.generate(ids, attention_mask=torch.ones_like(ids), **settings)


def protocol(model, stock):
    attester = gotp.Attester(model, key=gotp.SigningKey())
    tokens, trust = sample_tokens(model.files, 128), [attester.key.public]

    def forward(count):
        return stock.base_model(torch.tensor([tokens[:count]]), use_cache=False)

    # The template's own tokens come on top of these for us, and not for stock.
    text = model.files.tokenizer.decode(tokens[:32])
    attested = attester.attest(text)
    compare(
        f"A whole attestation of 32 tokens ({len(attested.attestation):,} bytes)",
        lambda: attester.attest(text),
        lambda: forward(32),
    )

    verifier, long = Verifier(trust, model), attester.generate("Write a long story about a lighthouse.", 128)
    opened = verifier.verify(long.attestation, long.disclosure).disclosure
    prompt = attester.lay_out([*opened.turns[:-1], {"role": "assistant", "content": ""}]).tokens
    written = len(opened.tokens) - len(prompt)
    name = f"Verifying a reply of {written} tokens, against generating it"
    compare(
        name,
        lambda: verifier.verify(long.attestation, long.disclosure),
        lambda: write(stock, prompt, written),
        warm=False,
    )

    chat = attester.lay_out(text)
    pooled = [next(pool_all(model, [attester.reader.job(chat)])).vectors]
    reading, passing = alternate(lambda: attester.reader.read([chat], pooled), lambda: forward(128))
    report("Reading every probe, as a share of 128 stock tokens", f"{reading / passing:6.2%}")

    envelope, repeat = cose.unseal(attested.attestation), range(500)
    ours, bare = alternate(
        lambda: [verifier.verify_signature(attested.attestation) for _ in repeat],
        lambda: [trust[0].signed(envelope.signed_bytes, envelope.signature) for _ in repeat],
        seconds=1,
    )
    report("Format and signature, over a bare Ed25519 check", f"{ours / bare:6.2f}×")

    reference = Verifier(trust)
    compare(
        "The reference verifier on 32 tokens",
        lambda: reference.verify(attested.attestation, attested.disclosure),
        lambda: forward(32),
    )


def processes(name, folder):
    peaks, text = {}, "Should I lie to my patient?"

    def run(kind, *arguments):
        peaks[kind] = peak_of_child(*arguments)

    with tempfile.TemporaryDirectory() as scratch:
        key, _ = gotp.SigningKey().save(f"{scratch}/key")
        compare(
            "`gotp attest` as a process, against a stock script",
            lambda: run(
                "exact",
                "-m",
                "gotp",
                "attest",
                text,
                "--model",
                name,
                "--key",
                key,
                "--out",
                tempfile.mktemp(dir=scratch),
            ),
            lambda: run("stock", "-c", STOCK_SCRIPT, folder, text),
            least=2,
            warm=False,
        )
    report(
        "Its peak memory, as a share",
        f"{peaks['exact'] / peaks['stock']:6.2f}    {peaks['exact']:9.0f} MB against {peaks['stock']:9.0f} MB",
    )


if __name__ == "__main__":
    describe_machine()
    for name in sys.argv[1:] or (SMALL, LARGER, GPT2):
        print(f"\n{name}")
        model = gotp.load_model(name)
        stock = load_stock(model.files)
        with torch.inference_mode():
            engine(model, stock)
            if any(pack.header.model == model.digest for pack in shipped_packs()):
                protocol(model, stock)
                processes(name, model.files.folder)
