// The compiled probes. The build names their file in ACO_BPF_OBJECT.

asm(".pushsection .rodata\n"
    ".balign 8\n"
    ".globl aco_bpf_object, aco_bpf_object_end\n"
    ".hidden aco_bpf_object, aco_bpf_object_end\n"
    "aco_bpf_object:\n"
    ".incbin \"" ACO_BPF_OBJECT
    "\"\n"
    "aco_bpf_object_end:\n"
    ".popsection\n");
