import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from support.traces import imported


def test_a_fused_node_is_labelled_by_what_it_is_made_of():
    import onnxruntime

    def tensor(name, shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    nodes = [
        helper.make_node("Conv", ["x", "w"], ["/stem/conv/Conv_output_0"], "/stem/conv/Conv"),
        helper.make_node("Relu", ["/stem/conv/Conv_output_0"], ["/Relu_output_0"], "/Relu"),
        helper.make_node("GlobalAveragePool", ["/Relu_output_0"], ["y"], "/pool"),
    ]
    weights = numpy_helper.from_array(np.ones((32, 32, 3, 3), np.float32), "w")
    ends = [tensor("x", [1, 32, 16, 16])], [tensor("y", [1, 32, 1, 1])]
    graph = helper.make_graph(nodes, "stem", *ends, [weights])
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "model.onnx")
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.intra_op_num_threads = True, 1
    session = onnxruntime.InferenceSession("model.onnx", options, ["CPUExecutionProvider"])
    session.run(None, {"x": np.ones((1, 32, 16, 16), np.float32)})

    summary = imported(session.end_profiling(), "model.onnx").summary()
    assert "Conv+Relu /stem/conv/Conv" in [own.label for own in summary.kernels.top]
    assert "Conv+Relu /stem/conv/Conv" in [own.label for own in summary.roofline.operators]
