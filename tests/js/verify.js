// Steps 11c to 27 of spec/verification.md. The optional step 18 is left out.

import { isDeepStrictEqual } from 'node:util';
import { arrayOf, same } from './bytes.js';
import { digest } from './cbor.js';
import { checkChoices, checkLength } from './generation.js';
import { checkLayout } from './layout.js';
import { measure, tokenReadings } from './measure.js';
import { loadModel } from './model.js';
import { viewFor } from './pack.js';
import { whatWasSeen } from './seen.js';
import { templateDigest } from './template.js';
import { check, need, rejected, unchecked } from './verdict.js';

/** Steps 12 to 16. Returns the pack of each measurement. */
function findPacks({ version, payload }, measurements, accepted) {
  if (accepted.length === 0) throw unchecked('pack-unavailable', 'the verifier holds no pack');
  const packs = measurements.map((measurement) => accepted.find((pack) => same(pack.digest, measurement.pack)));
  check(packs.every(Boolean), 'pack-mismatch', 'a pack is not one of those accepted');
  const [first] = packs;
  measurements.forEach(({ arithmetic, model }, i) => {
    const both = [packs[i], first];
    const isPacksArithmetic = both.every((pack) => pack.arithmetic === arithmetic);
    check(isPacksArithmetic, 'arithmetic-mismatch', "the arithmetic is not a pack's");
    if (arithmetic !== 'gotp-exact/1') throw unchecked('unknown-arithmetic', 'the arithmetic is not gotp-exact/1');
    const isPacksModel = both.every((pack) => same(pack.model, model)) && payload.model_name === first.model_name;
    check(isPacksModel, 'model-mismatch', "the model is not a pack's");
    check(packs[i].version <= version, 'pack-mismatch', 'a pack has a later version than the attestation');
  });
  measurements.forEach(({ readings }, i) => {
    const size = 2 * packs[i].depth * packs[i].terms.length;
    check(readings.length === size, 'reading-mismatch', `the readings of ${packs[i].name} are not ${size} bytes`);
  });
  return packs;
}

/** Step 17. */
function findModel(packs, folder) {
  if (folder === undefined) throw unchecked('model-unavailable', 'the verifier holds no model');
  const model = loadModel(folder);
  check(same(model.digest, packs[0].model), 'model-mismatch', "the given model is not the pack's");
  const { width, vocabulary } = model.settings;
  for (const pack of packs) {
    const cuesFit = Object.values(pack.views).every(({ cue }) => cue.every((token) => token < vocabulary));
    need(pack.width === width && pack.depth === model.depth && cuesFit, 'a pack does not fit its own model');
  }
  return model;
}

/** Step 17b. The user always names this verifier's copy of the model, so a template in it is known to be right. */
function checkTemplate(signed, packs, folder) {
  const own = templateDigest(folder);
  if (own && signed ? same(own, signed) : own === signed) return;
  const isKnownRight = own || packs.some(({ source }) => source && !source.template);
  if (!isKnownRight) throw unchecked('model-unavailable', 'the given copy of the model has no template');
  throw rejected('template-mismatch', "the template is not the model's");
}

/** Steps 21 to 24. */
function compare(signed, replayed, { name, terms }) {
  const agree = (reason, ...fields) => fields.forEach((field) => {
    check(isDeepStrictEqual(signed[field], replayed[field]), reason, `the replay of ${name} differs in ${field}`);
  });
  agree('span-mismatch', 'role', 'span');
  const at = arrayOf(Int16Array, signed.readings).findIndex((value, i) => value !== replayed.readings[i]);
  if (at >= 0) {
    const [layer, term] = [Math.floor(at / terms.length), terms[at % terms.length]];
    throw rejected('reading-mismatch', `the readings of ${name} first differ at layer ${layer}, in ${term.name}`);
  }
  agree('position-mismatch', 'position', 'bounds');
  agree('coverage-mismatch', 'distance', 'coverage');
}

/** Replays an attestation that has passed step 11b. Returns each term's value, and what the model saw. */
export function replay(attestation, disclosure, acceptedPacks, modelFolder) {
  if (disclosure.isReceipt) throw unchecked('partly-disclosed', 'a receipt cannot be replayed');
  const { measurement, beside = [], template, trace, reply } = attestation.payload;
  const measurements = [measurement, ...beside];
  const packs = findPacks(attestation, measurements, acceptedPacks);
  const model = findModel(packs, modelFolder);
  if (attestation.version === 2) checkTemplate(template, packs, modelFolder);

  const { turns, tokens, salt } = disclosure;
  const [{ chat }] = packs;
  const views = packs.map((pack) => viewFor(pack, turns.at(-1).role));
  const spans = checkLayout(disclosure, reply, model, chat, Math.max(...views.map(({ cue }) => cue.length)));
  const [start, end] = spans.last;
  if (reply) checkLength(reply, end - start);

  const runs = views.map((view, i) => {
    const stream = model.forward([...tokens.slice(0, end), ...view.cue]);
    const replayed = measure(packs[i], view, turns, spans, stream);
    compare(measurements[i], replayed, packs[i]);
    return { view, stream, ...replayed };
  });
  const pooled = Buffer.concat(runs.map((run) => run.pooled));
  check(same(digest('gotp/trace/1', salt, pooled), trace), 'trace-mismatch', 'the trace differs');
  if (reply) checkChoices(reply, model, chat, tokens, start, runs[0].stream.at(-1));
  if (reply?.token_readings) {
    const agree = same(tokenReadings(runs, spans.last), reply.token_readings);
    check(agree, 'token-reading-mismatch', 'the per-token readings differ');
  }
  return { values: runs.flatMap(({ values }) => values), ...whatWasSeen(disclosure, spans, model.tokenizer) };
}
