import assert from "node:assert/strict";
import { test } from "node:test";
import { withMagic } from "../src/panel/magic";
import { duration, instant } from "../src/units";

test("times read as they do in the report", () => {
  assert.deepEqual([0, 999, 999_600, 12_345_678].map(duration), [
    "0 ns",
    "999 ns",
    "1.00 ms",
    "12.3 ms",
  ]);
  assert.equal(instant(1_500_002_000, 2000), "1.500002 s");
});

test("a cell gets the magic once", () => {
  assert.equal(withMagic("x = 1"), "%%gpuprofile\nx = 1");
  assert.equal(withMagic("\n%%gpuprofile p --stack\nx"), "\n%%gpuprofile p --stack\nx");
  assert.equal(withMagic("# Fit.\n%%gpuprofile p\nx"), "%%gpuprofile p\n# Fit.\nx");
  assert.equal(withMagic("s = '''\n%%gpuprofile\n'''"), "%%gpuprofile\ns = '''\n%%gpuprofile\n'''");
});

test("a cell with no code is not profiled", () => {
  for (const source of ["", " \n", "# Later.", "%%gpuprofile p\n"]) {
    assert.equal(withMagic(source), undefined);
  }
});
