"""Each real model's distance from `transformers` float32, at up to 2,048 tokens."""

import gotp
from gotp.research.fidelity import distance, sample_tokens, stock_residuals

from .common import GPT2, LARGER, SMALL, report

for name in (SMALL, LARGER, GPT2, "EleutherAI/pythia-160m"):
    model = gotp.load_model(name)
    tokens = sample_tokens(model.files, 2048)
    found = distance(model.residuals(tokens), stock_residuals(model.files, tokens))
    report(name, "median {median:.1e}, worst layer {worst_layer:.1e}".format(**found))
