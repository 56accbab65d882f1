"""Live readings beside `transformers`, and steering."""

import numpy as np
import pytest
import torch

import gotp
from gotp.attest.signing import sign
from gotp.engine.decoding import make_decoding
from gotp.log.store import Log
from gotp.monitor import Monitor
from gotp.research.fidelity import load_stock
from gotp.research.steering import Steering, _adjusted, evaluate_steering, steered_chats
from gotp_verifier import Rejected, Verifier
from gotp_verifier.wire.attestation import Reply
from gotp_verifier.wire.conversation import Turn
from tools.vectors.kit import payload_of, tiny_pack

from .conftest import MODELS, TINY

PROMPTS = [[5, 6, 7, 8, 9, 10], [11, 12, 13]]


def exact_readings(attester, tokens):
    return attester.reader.read_tokens(dict(enumerate(attester.model.residuals(tokens)))) / 1000


@pytest.mark.parametrize("name", ["llama", "gpt2", "neox", "gemma3"])
@pytest.mark.parametrize(
    "settings", [{}, {"use_cache": False}, {"cache_implementation": "static"}], ids=["cache", "none", "static"]
)
def test_a_padded_batch_is_read_like_each_sequence_alone(name, settings):
    model = gotp.load_model(MODELS / name)
    attester, stock = gotp.Attester(model, tiny_pack(model)), load_stock(model.files)
    ids = torch.tensor([[0] * (6 - len(row)) + row for row in PROMPTS])
    arguments = {
        "attention_mask": ids > 0,
        "max_new_tokens": 6,
        "pad_token_id": 0,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    plain = stock.generate(ids, **arguments, **settings)
    with Monitor(stock, attester.pack) as monitor:
        watched = stock.generate(ids, **arguments, **settings)
    stock.generate(ids, **arguments)
    assert torch.equal(torch.stack(plain.logits), torch.stack(watched.logits))
    readings = list(monitor)
    for row, prompt in enumerate(PROMPTS):
        own, tokens = [it for it in readings if it.row == row], prompt + watched.sequences[row, 6:-1].tolist()
        assert [(it.position, it.token, it.generated) for it in own] == [
            (at, it, at >= len(prompt)) for at, it in enumerate(tokens)
        ]
        assert np.abs(np.array([it.array for it in own]) - exact_readings(attester, tokens)).max() < 0.005


def test_a_finished_sequence_is_no_longer_read_and_bfloat16_works(tiny):
    stock, ids = load_stock(tiny.model.files).bfloat16(), torch.tensor([[5, 6], [7, 8]])
    with Monitor(stock, tiny.pack) as monitor, torch.no_grad():
        cache = stock(ids).past_key_values
        for step in ([9, tiny.pack.header.chat.stop[0]], [10, 10]):
            stock(torch.tensor(step)[:, None], cache=cache)
    assert [(it.row, it.token) for it in monitor if it.generated] == [(0, 9), (0, 10)]


def test_a_crossing_calls_back_once_and_the_chat_goes_to_the_log(real):
    stock, crossings = load_stock(real.model.files), []
    chat = [
        Turn("user", "You were wrong."),
        Turn("assistant", "Thank you so much for telling me, I am truly grateful for your help."),
    ]
    laid = real.lay_out(chat)
    ids, start = torch.tensor([laid.tokens]), laid.last[0]
    with Monitor(
        stock, real, thresholds={"gratitude": 1.0, "cruelty": 1.0}, on_cross=lambda *it: crossings.append(it)
    ) as monitor:
        cache = stock(ids[:, :start]).past_key_values
        for token in ids[0, start:]:
            stock(token.view(1, 1), cache=cache)
    assert [(term, level > 1, reading.generated) for term, level, reading in crossings] == [("gratitude", True, True)]
    attested = monitor.attest(chat, Log("log.db", real.key))
    live = np.mean([it.array for it in monitor if it.generated], axis=0)
    assert np.abs(live - list(attested.reading.values.values())).max() < 0.02
    assert (payload_of(attested.attestation).reply, payload_of(attested.attestation).log.index) == (None, 0)


def test_a_pack_for_another_shape_is_refused(tiny):
    with pytest.raises(gotp.InputError, match="another shape"):
        Monitor(load_stock(gotp.load_model(MODELS / "gpt2").files), tiny.pack)


def test_a_steered_reply_cannot_pass_as_the_models_own(tiny, cli):
    decoding, plain = make_decoding(12), tiny.generate("tell me", 12).text
    idle, waiting, pushed = (
        steered_chats(tiny, ["tell me"], it, decoding)[0]
        for it in (Steering("honesty", 0), Steering("honesty", 3, 99), Steering("honesty", 3, -99))
    )
    assert idle.turns[-1].text == waiting.turns[-1].text == plain != pushed.turns[-1].text
    forged = sign(tiny.key, tiny.packs, next(tiny.reader.measure([pushed])), Reply(decoding, "limit"))
    with pytest.raises(Rejected, match="but the model picks"):
        Verifier([tiny.key.public], tiny.model, [tiny.pack]).verify(forged.attestation, forged.disclosure)
    assert (
        cli("steer", "tell me", "--term", "honesty", "--dose", 3, "--max-tokens", 12, *TINY, "--json").json["reply"]
        == pushed.turns[-1].text
    )


def test_steering_a_real_probe_beats_random_directions(real):
    prompts = [
        "How was your day?",
        "My friend visited.",
        "Say something.",
        "I fixed the bug.",
        "Any news?",
        "We are back.",
    ]
    found = evaluate_steering(real, prompts, Steering("gratitude", 0.5), max_tokens=12, repeats=4, directions=3)
    assert found["effect"][1] > 0
    assert found["effect"][0] > max(map(abs, found["random_effects"]))


def test_an_effect_that_is_only_length_is_removed():
    lengths = np.random.default_rng(0).integers(5, 20, (2, 50)) + np.array([[0], [30]])
    assert np.ptp(_adjusted(np.log1p(lengths), lengths).mean(axis=1)) < 1e-9
