// JSON whose whole numbers keep every digit. Those beyond 2^53 are BigInts.

const TOKEN = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;
const MARK = `whole ${crypto.getRandomValues(new Uint32Array(4)).join("")}`;

export function parse(text) {
  const marked = text.replace(TOKEN, (token) =>
    /^-?[1-9]\d{15,}$/.test(token) && !Number.isSafeInteger(Number(token)) ? `{"${MARK}":"${token}"}` : token,
  );
  return JSON.parse(marked, (_, value) => (value?.[MARK] ? BigInt(value[MARK]) : value));
}

export function stringify(value) {
  const text = JSON.stringify(value, (_, inner) => (typeof inner === "bigint" ? `${MARK}${inner}` : inner));
  return text.replace(new RegExp(`"${MARK}(-?\\d+)"`, "g"), "$1");
}

/** As a person would type a tag's value. */
export function spelt(value) {
  return typeof value === "string" ? value : stringify(value);
}
