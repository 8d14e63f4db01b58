"""Exports that earlier versions wrote, in the formats whose runtimes are extras."""

import jax
import onnxruntime

from tests.stored_runs import EXPORTS, assert_export_acts_as_stored


def test_a_stored_onnx_export_acts_as_it_did():
    session = onnxruntime.InferenceSession(EXPORTS / "policy.onnx")
    names = [output.name for output in session.get_outputs()]
    assert_export_acts_as_stored(lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)))


def test_a_stored_stablehlo_export_acts_as_it_did():
    exported = jax.export.deserialize(bytearray((EXPORTS / "policy.stablehlo").read_bytes()))
    assert_export_acts_as_stored(exported.call)
