"""GoTP: signed readings of a language model's insides that anyone can reproduce bit for bit."""

from gotp_verifier import GotpError, InputError, Pack, PublicKey

from .attest.attester import Attested, Attester
from .attest.keys import SigningKey
from .kernels import DEFAULT_MODEL, load_model

__all__ = [
    "DEFAULT_MODEL",
    "Attested",
    "Attester",
    "GotpError",
    "InputError",
    "Pack",
    "PublicKey",
    "SigningKey",
    "load_model",
]
