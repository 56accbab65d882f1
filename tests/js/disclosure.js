// Disclosures, receipts and their commitments (spec/attestation.md), and steps 9 to 11b of spec/verification.md.

import { same } from './bytes.js';
import { checkSize, decode, digest } from './cbor.js';
import * as shapes from './shapes.js';
import { splitThought } from './thought.js';
import { check, unchecked } from './verdict.js';

const RECEIPT_START = Buffer.from('\xa4\x65turns', 'latin1');

/** Adds `isReceipt`, the `commitment`, and `texts`: that of each turn, or null where it is sealed. */
export function readDisclosure(data) {
  checkSize(data, 2 ** 22, 'the disclosure');
  if (same(data.subarray(0, RECEIPT_START.length), RECEIPT_START)) {
    const receipt = decode(data, shapes.receipt, 'the receipt');
    const texts = receipt.turns.map(({ text, details }) => (
      text.value === undefined ? null : (details.value?.text ?? '') + text.value
    ));
    return { ...receipt, isReceipt: true, texts, commitment: commitToParts(receipt) };
  }
  const disclosure = decode(data, shapes.disclosure, 'the disclosure');
  const commitment = disclosure.version === 1 ? digest('gotp/input/1', disclosure) : commitToParts(partsOf(disclosure));
  return { ...disclosure, isReceipt: false, texts: disclosure.turns.map(({ text }) => text), commitment };
}

/** A disclosure of version 2 in the form of a receipt, with every part opened. */
function partsOf({ salt, turns, setting = {}, tokens, spans, unseen = '', unshown = [] }) {
  const part = (value, ...name) => ({ salt: digest('gotp/salt/2', salt, ...name), value });
  return {
    turns: turns.map((turn, n) => {
      const [thought, words] = splitThought(turn);
      return { role: turn.role, text: part(words, 'text', n), details: part({ ...turn, text: thought }, 'details', n) };
    }),
    setting: part(setting, 'setting'),
    layout: part([tokens, spans, unseen, unshown], 'layout'),
  };
}

function commitToParts({ turns, setting, layout }) {
  const seal = (part) => (part instanceof Uint8Array ? part : digest('gotp/part/2', part.salt, part.value));
  const sealedTurns = turns.map(({ role, text, details }) => [role, seal(text), seal(details)]);
  return digest('gotp/input/2', sealedTurns, seal(setting), seal(layout));
}

/** Step 11b. */
function checkGivenReply({ turns, isReceipt }, reply) {
  const last = turns.at(-1);
  check(last.role === 'assistant', 'wrong-reply', "the last turn is not the assistant's");
  const [thought, words] = splitThought({ role: 'assistant', text: reply });
  const [ownThought, ownWords] = isReceipt ? [last.details.value?.text, last.text.value] : splitThought(last);
  if (ownWords === undefined || (thought && ownThought === undefined)) {
    throw unchecked('partly-disclosed', 'the receipt does not open all of the reply');
  }
  const matches = reply === (ownThought ?? '') + ownWords || (!thought && words === ownWords);
  check(matches, 'wrong-reply', 'the attestation is of another reply');
}

/** Steps 9 to 11b, for an attestation that has passed step 8. */
export function openDisclosure({ version, payload }, data, givenReply) {
  if (data === undefined) throw unchecked('no-disclosure', 'there is no disclosure');
  const disclosure = readDisclosure(data);
  check(disclosure.version === version, 'disclosure-mismatch', "the disclosure's version is not the attestation's");
  check(same(disclosure.commitment, payload.input), 'disclosure-mismatch', 'the disclosure is of another input');
  if (givenReply !== undefined) checkGivenReply(disclosure, givenReply);
  return disclosure;
}
