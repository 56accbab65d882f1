// From a residual stream to a measurement (spec/packs.md).

import { fit, fixed, linear, matrix, mean, wholeRoot } from './arithmetic.js';
import { bytesOf, join, times } from './bytes.js';

/** Reads each input row with `count` of the probes, from number `first` on. */
function readout(inputs, { rows, gain, bias }, first = 0, count = rows.length) {
  const weightsAt = (o) => Float32Array.from(rows[first + o], (whole) => fit(whole * fit(gain[first + o])));
  const weights = matrix(count, rows[0].length, weightsAt, bias.subarray(first, first + count).map(fit));
  return linear(inputs, weights).map((row) => Int16Array.from(row, fixed));
}

function spanName({ span }, turns) {
  if (span === 'all') return 'all';
  const isReply = (span === 'last' ? turns.slice(-1) : turns).every(({ role }) => role === 'assistant');
  return isReply ? 'reply' : 'prompt';
}

function distanceOf({ metric, landmarks, manifold }, row, length) {
  const [point] = readout([row], metric);
  const squared = (landmark) => landmark.reduce((sum, x, i) => sum + (x - point[i]) * (x - point[i]), 0);
  const least = Math.min(...landmarks.map(squared));
  // The product can pass 2^53.
  const scaled = (BigInt(least) * BigInt(length)) / BigInt((length + manifold.short) * manifold.features);
  return Number(wholeRoot(scaled, 2n));
}

/** `stream` is that of the tokens up to the end of the span `last`, followed by the view's cue. */
export function measure(pack, view, turns, spans, stream) {
  const { manifold, terms } = pack;
  const [start, end] = spans[view.span];
  const first = Math.min(start, end - 1);
  const pooled = stream.map((rows) => {
    const last = view.cue.length > 0 ? rows.at(-1) : rows[end - 1];
    const pair = { mean: mean(rows.slice(first, end)), last: mean([last]) };
    return { ...pair, both: join([pair.mean, pair.last]) };
  });
  const readings = pooled.flatMap((vectors, layer) => (
    readout([vectors[view.pooling]], view.probes, layer * terms.length, terms.length)
  ));
  const distance = distanceOf(pack, pooled[manifold.layer].mean, end - first);
  return {
    role: turns.at(-1).role,
    span: spanName(view, turns),
    readings: join(readings),
    position: [...readout([pooled[manifold.layer].mean], pack.position)[0]],
    bounds: manifold.bounds,
    distance,
    coverage: distance <= manifold.dense ? 'dense' : distance <= manifold.sparse ? 'sparse' : 'outside',
    pooled: bytesOf(join(pooled.map(({ both }) => both))),
    values: view.layers.map((layer, term) => readings[layer][term]),
  };
}

/** The per-token readings of spec/generation.md. Each of `runs` has one pack's `view` and `stream`. */
export function tokenReadings(runs, [start, end]) {
  const columns = runs.flatMap(({ view, stream }) => view.layers.map((layer, term) => {
    const rows = stream[layer].slice(start, end).map((row) => (view.pooling === 'both' ? join([row, row]) : row));
    return readout(rows, view.probes, layer * view.layers.length + term, 1);
  }));
  return Int16Array.from(times(end - start, (i) => columns.map((column) => column[i][0])).flat());
}
