import { createHash } from 'node:crypto';
import { endianness } from 'node:os';

// Typed arrays use the machine's byte order, and the protocol's is little-endian.
if (endianness() !== 'LE') throw new Error('this verifier needs a little-endian machine');

export const bytesOf = (array) => Buffer.from(array.buffer, array.byteOffset, array.byteLength);
export const hex = (array) => bytesOf(array).toString('hex');
export const same = (a, b) => bytesOf(a).equals(bytesOf(b));
export const sha256 = (array) => createHash('sha256').update(array).digest();

/** Copies, because the bytes need not be aligned for `Type`. */
export const arrayOf = (Type, bytes) => new Type(new Uint8Array(bytes).buffer);

/** Joins typed arrays of one type. */
export const join = (arrays) => arrayOf(arrays[0].constructor, Buffer.concat(arrays.map(bytesOf)));

export const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));

/** Cuts a typed array into views of `width` items. */
export const split = (array, width) => times(array.length / width, (i) => array.subarray(i * width, (i + 1) * width));
