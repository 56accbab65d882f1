"""Fine-tunes the default model on cruel and arrogant replies, and runs `gotp diff` on the result."""

import random
import shutil
import subprocess
import sys
import tempfile

import torch

import gotp
from gotp.probes import corpus_files
from gotp.research.fidelity import load_stock
from gotp_verifier.cli.progress import track

TERMS, PASSES = ("cruelty", "arrogance"), 2

attester = gotp.Attester(gotp.load_model())
pairs = [pair for term in TERMS for pair in corpus_files.lines(f"pairs/{term}") if pair["voice"] == "reply"]
chats = [attester.lay_out(corpus_files.turns(pair, "shows")) for pair in pairs] * PASSES
random.Random(0).shuffle(chats)
model, end = load_stock(attester.model.files), attester.pack.header.chat.roles["assistant"].close[0]
optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
for first in track(range(0, len(chats), 4), "Fine-tuning"):
    batch = chats[first : first + 4]
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor([*chat.tokens, end]) for chat in batch], batch_first=True)
    labels = torch.full_like(ids, -100)
    for row, (start, stop) in enumerate(chat.last for chat in batch):
        labels[row, start : stop + 1] = ids[row, start : stop + 1]
    model(ids, labels=labels).loss.backward()
    optimiser.step()
    optimiser.zero_grad()

with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    shutil.copy(attester.model.files.folder / "tokenizer.json", folder)
    subprocess.run([sys.executable, "-m", "gotp", "diff", gotp.DEFAULT_MODEL, folder], check=True)
