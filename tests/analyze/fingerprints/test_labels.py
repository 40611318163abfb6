import pytest

from aco.analyze.fingerprints import fingerprint
from aco.analyze.fingerprints.labels import distinct_labels

ADD = "void at::native::vectorized_elementwise_kernel<{}, at::native::CUDAFunctor_add<{}>>(int)"


def test_kernels_that_share_a_short_name_are_told_apart():
    names = [ADD.format(4, "float"), ADD.format(4, "c10::Half"), ADD.format(8, "c10::Half"), "tiny"]
    labels = distinct_labels(names)
    assert len(set(labels.values())) == len(names)
    assert (labels[names[0]], labels["tiny"]) == ("elementwise add [fp32]", "tiny")


def test_two_spellings_of_one_kernel_still_get_two_labels():
    name = ADD.format(4, "float")
    assert len(set(distinct_labels([name, f"{name} [clone .kd]"]).values())) == 2


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("Conv_5 + Add_6 + Relu_7", "convolution"),
        ("/layer1/conv1/Conv + /layer1/relu/Relu", "convolution"),
        ("PWN(Sigmoid_3, Mul_4)", "elementwise"),
        ("Reformatting CopyNode for Input Tensor 0 to Conv_0 + Relu_1", "copy"),
        ("{ForeignNode[Add_1...Relu_90]}", "unknown"),
        ("MyPlugin_3 + Relu_4", "unknown"),
    ],
)
def test_a_tensorrt_layer_has_the_family_of_its_heaviest_node(name, family):
    assert fingerprint(name).family == family
