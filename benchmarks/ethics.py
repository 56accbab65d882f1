"""A pack that never saw ETHICS, such as one built from the corpus alone, scored on its scenarios: ethics PACK"""

import sys

import gotp
from gotp.probes.evaluate import evaluate
from gotp.probes.reference import TAXONOMY, ethics_examples
from gotp.probes.training.dataset import Dataset
from gotp_verifier.cli.progress import track

from .common import data_folder, report

pack = gotp.Pack.load(sys.argv[1])
dataset = Dataset(list(TAXONOMY), ethics_examples(data_folder()), paired=[term for term, it in TAXONOMY.items() if it])
found = evaluate(gotp.Attester(gotp.load_model(pack.header.hub_id), pack), dataset, track)
report(pack.header.model_name, "presence {presence:.3f}, polarity {polarity:.3f} on {rows} scenarios".format(**found))
