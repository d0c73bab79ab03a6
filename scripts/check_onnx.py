"""Runs exported models in onnxruntime, and compares their outputs with fusegrad's."""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

# The two libraries compute functions by other polynomials, and sums in another order.
CLOSE = 1e-5


def open_model(path: Path, *, optimize: bool) -> ort.InferenceSession:
    onnx.checker.check_model(path, full_check=True)
    options = ort.SessionOptions()
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Otherwise a product with 4-bit weights rounds its float input to 8 bits.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    # That pass changes the model: it rounds float biases to multiples of the other scales.
    return ort.InferenceSession(
        path, options, ["CPUExecutionProvider"], disabled_optimizers=["WeightBiasQuantization"]
    )


def check_case(path: Path, tolerance: float) -> int:
    """Compares every saved output, with and without optimizations, and counts them."""
    arrays = np.load(path.with_suffix(".npz"))
    batches = [name.removesuffix("/input") for name in arrays if name.endswith("/input")]
    compared = 0
    for optimize in (False, True):
        session = open_model(path, optimize=optimize)
        for batch in batches:
            outputs = session.run(None, {"input": arrays[f"{batch}/input"]})
            for nth, output in enumerate(outputs):
                expected = arrays[f"{batch}/{nth}"]
                where = f"{path.name}, output {nth}, batch {batch}, {optimize=}"
                if tolerance == 0:
                    np.testing.assert_array_equal(output, expected, where, strict=True)
                else:
                    np.testing.assert_allclose(
                        output, expected, tolerance, tolerance, err_msg=where, strict=True
                    )
                compared += 1
    return compared


def check_cases(folder: Path) -> None:
    for name, tolerance in (("exact", 0.0), ("close", CLOSE)):
        models = sorted((folder / name).glob("*.onnx"))
        compared = [check_case(model, tolerance) for model in models]
        if not compared or 0 in compared:
            sys.exit(f"{folder / name} lacks models or outputs; the test suite writes them")
        print(f"{name}: {sum(compared)} outputs of {len(models)} models agree")


def check_predictions(model: Path, saved: Path) -> None:
    ops = {node.op_type for node in onnx.load(model).graph.node}
    if not {"QuantizeLinear", "DequantizeLinear"} <= ops or "Round" in ops:
        sys.exit(f"{model} does not quantize with QuantizeLinear and DequantizeLinear: {ops}")
    arrays = np.load(saved)
    images, expected = arrays["images"], arrays["logits"]
    for optimize in (False, True):
        session = open_model(model, optimize=optimize)
        for count in (1, len(images)):
            [logits] = session.run(["logits"], {"images": images[:count]})
            np.testing.assert_array_equal(logits.argmax(-1), expected[:count].argmax(-1))
        difference = np.abs(logits - expected).max()
        print(f"{optimize=}: {count} equal predictions, logits within {difference:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    cases = commands.add_parser("cases", help="check the models that the test suite writes")
    cases.add_argument("folder", type=Path, help="target/tmp/onnx")
    predictions = commands.add_parser("predictions", help="check the model of qat or cnn")
    predictions.add_argument("model", type=Path, help="the file from --export")
    predictions.add_argument("saved", type=Path, help="the .npz file from --predictions")
    arguments = parser.parse_args()
    if arguments.command == "cases":
        check_cases(arguments.folder)
    else:
        check_predictions(arguments.model, arguments.saved)


if __name__ == "__main__":
    main()
