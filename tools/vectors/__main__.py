"""python -m tools.vectors FOLDER [--real]"""

import json
import sys
from pathlib import Path

from . import (
    additions,
    arithmetic,
    attestations,
    chats,
    encoding,
    envelopes,
    exchange,
    keys,
    log,
    models,
    policy,
    templates,
)
from .kit import Kit

folder = Path(sys.argv[1])
kit = Kit(folder)
levels = {
    "encoding": encoding.cases,
    "arithmetic": arithmetic.cases,
    "forward": models.cases,
    "attestation": attestations.cases,
    "text": attestations.text_cases,
    "chat": chats.cases,
    "template": templates.cases,
    "keys": keys.cases,
    "log": log.cases,
    "exchange": exchange.cases,
    "policy": policy.cases,
    "encoding-2": envelopes.encoding_cases,
    "keys-2": envelopes.key_cases,
    "log-2": additions.log_cases,
    "exchange-2": additions.exchange_cases,
    "policy-2": lambda kit: [
        *additions.policy_cases(kit),
        *additions.unusable_policy_cases(kit),
        *additions.several_packs_cases(kit),
    ],
    **({"real": attestations.real_cases, "real-2": chats.real_cases} if "--real" in sys.argv else {}),
}
for level, cases in levels.items():
    lines = [json.dumps(case, default=bytes.hex) for case in cases(kit)]
    (folder / f"{level}.json").write_bytes(("[\n" + ",\n".join(lines) + "\n]\n").encode())
