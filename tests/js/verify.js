// Steps 9 to 27 of spec/verification.md. The optional step 18 is left out.

import { isDeepStrictEqual } from 'node:util';
import { arrayOf, same } from './bytes.js';
import { checkSize, decode, digest } from './cbor.js';
import { checkChoices, checkLength } from './generation.js';
import { checkLayout } from './layout.js';
import { measure, tokenReadings } from './measure.js';
import { loadModel } from './model.js';
import { viewFor } from './pack.js';
import * as shapes from './shapes.js';
import { check, need, rejected, unchecked } from './verdict.js';

export function readDisclosure(data) {
  checkSize(data, 2 ** 22, 'the disclosure');
  return decode(data, shapes.disclosure, 'the disclosure');
}

export const commitment = (disclosure) => digest('gotp/input/1', disclosure);

/** Steps 12 to 16. */
function findPack({ measurement, model_name: modelName }, packs) {
  if (packs.length === 0) throw unchecked('pack-unavailable', 'the verifier holds no pack');
  const pack = packs.find((each) => same(each.digest, measurement.pack));
  check(pack, 'pack-mismatch', 'the pack is not one of those accepted');
  check(measurement.arithmetic === pack.arithmetic, 'arithmetic-mismatch', "the arithmetic is not the pack's");
  if (pack.arithmetic !== 'gotp-exact/1') throw unchecked('unknown-arithmetic', 'the arithmetic is not gotp-exact/1');
  const isPacksModel = same(measurement.model, pack.model) && modelName === pack.model_name;
  check(isPacksModel, 'model-mismatch', "the model is not the pack's");
  const size = 2 * pack.depth * pack.terms.length;
  check(measurement.readings.length === size, 'reading-mismatch', `the readings are not ${size} bytes`);
  return pack;
}

/** Step 17. */
function findModel(pack, folder) {
  if (folder === undefined) throw unchecked('model-unavailable', 'the verifier holds no model');
  const model = loadModel(folder);
  check(same(model.digest, pack.model), 'model-mismatch', "the given model is not the pack's");
  const { width, vocabulary } = model.settings;
  const cuesFit = Object.values(pack.views).every(({ cue }) => cue.every((token) => token < vocabulary));
  need(pack.width === width && pack.depth === model.depth && cuesFit, 'the pack does not fit its own model');
  return model;
}

/** Steps 21 to 24. */
function compare(signed, replayed, terms) {
  const agree = (reason, ...fields) => fields.forEach((field) => {
    check(isDeepStrictEqual(signed[field], replayed[field]), reason, `the replay differs in ${field}`);
  });
  agree('span-mismatch', 'role', 'span');
  const at = arrayOf(Int16Array, signed.readings).findIndex((value, i) => value !== replayed.readings[i]);
  if (at >= 0) {
    const [layer, term] = [Math.floor(at / terms.length), terms[at % terms.length]];
    throw rejected('reading-mismatch', `the readings first differ at layer ${layer}, in ${term.name}`);
  }
  agree('position-mismatch', 'position', 'bounds');
  agree('coverage-mismatch', 'distance', 'coverage');
}

/** Replays an attestation that has passed step 8, and returns each term's value. */
export function replay(attestation, disclosureBytes, packs, modelFolder) {
  if (disclosureBytes === undefined) throw unchecked('no-disclosure', 'there is no disclosure');
  const disclosure = readDisclosure(disclosureBytes);
  check(same(commitment(disclosure), attestation.input), 'disclosure-mismatch', 'the disclosure is of another input');
  const pack = findPack(attestation, packs);
  const model = findModel(pack, modelFolder);

  const { reply } = attestation;
  const { turns, tokens, salt } = disclosure;
  const view = viewFor(pack, turns.at(-1).role);
  const texts = checkLayout(disclosure, reply, model, pack.chat, view.cue);
  const written = texts.at(-1);
  if (reply) checkLength(reply, written.end - written.start);

  const stream = model.forward([...tokens, ...view.cue]);
  const replayed = measure(pack, view, texts, stream);
  compare(attestation.measurement, replayed, pack.terms);
  check(same(digest('gotp/trace/1', salt, replayed.pooled), attestation.trace), 'trace-mismatch', 'the trace differs');
  if (reply) checkChoices(reply, model, pack.chat, tokens, written.start, stream.at(-1));
  if (reply?.token_readings) {
    const agree = same(tokenReadings(view, stream, written), reply.token_readings);
    check(agree, 'token-reading-mismatch', 'the per-token readings differ');
  }
  return replayed.values;
}
