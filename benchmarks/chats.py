"""What templates, further packs and receipts cost, each against its plainer neighbour in the same run."""

import transformers
from msgspec.structs import replace

import gotp
from gotp.probes.corpus_files import short_prompts

from .common import alternate, describe_machine, report

describe_machine()
model, key, prompts = gotp.load_model(), gotp.SigningKey(), short_prompts()[:256]
attester, stock = gotp.Attester(model, key=key), transformers.AutoTokenizer.from_pretrained(model.files.folder)


def ratio(name, ours, other):
    first, second = alternate(ours, other)
    report(name, f"{first / second:7.3f}×   {first * 1000:9.2f} ms against {second * 1000:9.2f} ms")


for count in (1, 21, 201):
    chat = [{"role": ("user", "assistant")[at % 2], "content": f"{prompts[at]} <b>"} for at in range(count)]
    ratio(
        f"prompt_tokens, {count} messages, to transformers",
        lambda chat=chat: model.prompt_tokens(chat),
        lambda chat=chat: stock.apply_chat_template(chat, add_generation_prompt=True),
    )
    ratio(
        f"Laying out {count}, to attesting them",
        lambda it=chat: attester.lay_out(it),
        lambda it=chat: attester.attest(it),
    )
    attested = attester.attest(chat)
    ratio(
        f"Making and checking a receipt of {count}, to attesting",
        lambda it=attested: gotp.Verifier(key.public).verify_receipt(it.attestation, gotp.make_receipt(it)),
        lambda it=chat: attester.attest(it),
    )

header = attester.pack.header
views = {side: replace(view, cue=view.cue[1:]) for side, view in header.views.items()}
both = gotp.Attester(model, [attester.pack, gotp.Pack.build(replace(header, views=views), attester.pack.arrays)], key)
ratio(
    "256 prompts with two packs and cues, to one",
    lambda: [*both.attest_many(prompts)],
    lambda: [*attester.attest_many(prompts)],
)

(unshared := gotp.Attester(gotp.load_model(), key=key)).model.preamble = None
ratio(
    "256 prompts, to running the system prompt for each",
    lambda: [*attester.attest_many(prompts)],
    lambda: [*unshared.attest_many(prompts)],
)
