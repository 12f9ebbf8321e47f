// irc and iropt, which are one program under two names.
#include "codegen/driver/command.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

static const char common_usage[] =
    "\n"
    "  --plugin FILE        load passes and ops from a .rules file, a .py file or a shared library; may be repeated\n"
    "  --cflags             print the C compiler's options for building one\n"
    "  --list-passes        describe the passes, in the order in which irc runs them\n"
    "  --print-after NAME   print the program to standard error after this pass, or after \"all\"\n"
    "  --dump-dir FOLDER    write the program there after each pass\n"
    "  --print-data         print the elements of large constants too\n"
    "  --why-not NAME       say why this pass leaves each op that it is offered\n"
    "  --time-passes        print each pass's time, and the number of ops that it leaves\n"
    "  --help, --version\n";

static const char irc_usage[] =
    "usage: irc MODEL -o model.bin [options]\n"
    "\n"
    "MODEL is IR text, a program of Paddle 3 (.json) or 2 (.pdmodel, __model__), ONNX, or a folder that holds one.\n"
    "\n"
    "  --info               list its inputs, outputs and ops, and any that irc lacks; this compiles nothing\n"
    "  --params FILE        the weights, as .pdiparams or .npz; by default the file of the same stem\n"
    "  --target LIST        cpu, cuda (this machine's GPUs) or cuda:sm_90, joined by commas;\n"
    "                       by default cpu, and cuda too where this machine has a GPU\n"
    "  --streams N          the most CUDA streams that independent work is spread over; by default 4\n"
    "  --products WHO       on a GPU, own kernels or the libraries; by default auto, which is own for the small ones\n"
    "  --weights TYPE       store the weights of products and tables as f32, f16, bf16, int8 or int4; by default as "
    "given\n"
    "  --precision TYPE     compute in f32 (the default); on the CPU in int8 or bf16; on a GPU in tf32, f16 or bf16\n"
    "  --calibrate FEED     sample inputs, from which --precision int8 takes its scales; may be repeated\n"
    "  --keep-f32 OP        exempt ops from --weights and --precision, as in matmul or conv2d:12; may be repeated\n"
    "  --cpu LEVELS         native, x86-64, x86-64-v3[+vnni] (AVX2), x86-64-v4[+vnni[+bf16]] (AVX-512)\n"
    "                       or aarch64[+dot]; of several, joined by commas, irrun takes the best that its machine "
    "has;\n"
    "                       by default native, and x86-64-v3 too where that is less\n"
    "  --prepack            store the weights as each target uses them: a larger file, which processes can share "
    "whole\n"
    "  --print-targets      print --target and --cpu with this machine's GPUs and CPU spelled out\n"
    "  --list-options       print the name and form of each long option that shapes a model.bin\n"
    "  --shape x=1x3x48x-1  pin extents of an input, or open them with -1\n"
    "  --fetch NAME         keep only this output, or an inner value such as %12; may be repeated\n"
    "  --retype             take the inferred types where the program declares others\n"
    "  -O0, -O2             each op alone with no buffer reuse, or optimised (the default)\n"
    "  --emit STAGE         print the program after a stage in place of a binary: ir, core, kernels or plan;\n"
    "                       the generated code: llvm, asm, cuda or ptx; or dot, the fused graph for Graphviz;\n"
    "                       or metadata, what an ONNX file says of itself, as JSON\n"
    "  --plan FILE          take the order, streams and slots from an edited copy of what --emit plan prints\n"
    "  --view FILE.html     write a page that shows the graph, the schedule and the memory\n"
    "  --disable-pass NAME  skip this pass; may be repeated\n"
    "  --check FEED         run the program after each pass, and name the first that changes its numbers or makes\n"
    "                       it go out of bounds; may be repeated\n"
    "  --expect FILE        the outputs that --check must get from the lowering, by name or as 0, 1, ...\n"
    "  --may-change PASS    under --check, let the parameters that this pass changes give other outputs\n"
    "  --tolerance T        the relative error that --check allows; by default 1e-3, 2e-2 for 16-bit floats,\n"
    "                       and 5e-2 under --precision or --weights\n";

static const char iropt_usage[] =
    "usage: iropt MODEL [--pass NAME]... [options]\n"
    "\n"
    "Runs the named passes in the given order, and prints the program. With none it reads, verifies and prints.\n"
    "\n"
    "  --pass NAME          run this pass; a pass on core ops has the program lowered first\n"
    "  -o FILE              write the program to this file, and its weights to the .npz of the same stem\n"
    "  --reduce [SCRIPT]    shrink the program while `SCRIPT FILE` keeps failing with one status; needs -o\n"
    "  --check FEED         in place of a script: shrink it while irc --check blames the same pass\n"
    "  --feed FEED          the whole program's inputs; the script then gets the candidate's after FILE\n"
    "  --params, --cpu, --weights, --shape, --fetch, --retype    as for irc\n"
    "  --target, --tolerance, --may-change                       as for irc, with --check; the default target is cpu\n";

static const char irc_examples[] =
    "\n"
    "examples:\n"
    "  irc PP-OCRv5_mobile_rec/ --info\n"
    "  irc PP-OCRv5_mobile_rec/ -o rec.bin\n"
    "  irc rec/ --target cpu,cuda:sm_90 --cpu x86-64-v3,x86-64-v4 -o rec.bin    for other machines\n"
    "  irc rec/ --precision int8 --calibrate lines.npz -o rec.bin               smaller and faster\n"
    "  irc rec/ --shape x=1x3x48x320 --emit plan                                the instructions for one size\n";

static const char iropt_examples[] =
    "\n"
    "examples:\n"
    "  iropt rec/ -o rec.ir                                  a Paddle export as text, with rec.npz\n"
    "  iropt rec.ir --pass fuse --why-not fuse               one pass, and why it leaves what it leaves\n"
    "  iropt rec/ --plugin my.so --reduce --check feed.npz -o small.ir    the few ops that my.so gets wrong\n";

static void print_usage(const Command *command) {
    printf("%s%s%s", is_iropt(command) ? iropt_usage : irc_usage, common_usage,
           is_iropt(command) ? iropt_examples : irc_examples);
}

static void show_progress(const char *what, int done, int total) {
    dprintf(STDERR_FILENO, "\r\033[K"); // past the stream, which would escape it
    if (done < total)
        fprintf(stderr, "irc: compiling %s %d of %d", what, done + 1, total);
}

// The headers' folder lies beside the program in a build, and beside its folder in an installation, even a moved one.
static bool print_cflags(Command *command) {
    char self[PATH_MAX] = "";
    const char *folder = access(IRC_INCLUDE_DIR "/irc_pass.h", R_OK) == 0 ? IRC_INCLUDE_DIR : NULL;
    bool knows_self = readlink("/proc/self/exe", self, sizeof self - 1) > 0;
    for (int up = 0; up < 2 && knows_self && strrchr(self, '/'); up++) {
        *strrchr(self, '/') = 0;
        if (access(arena_printf(&command->arena, "%s/include/irc_pass.h", self), R_OK) == 0) {
            folder = arena_printf(&command->arena, "%s/include", self);
            break;
        }
    }
    if (!folder)
        return complain(command->program, "irc_pass.h is neither in %s/include nor in " IRC_INCLUDE_DIR, self);
    printf("-I%s%s\n", folder, access(arena_printf(&command->arena, "%s/irc/ir", folder), F_OK) ? "" : "/irc");
    return true;
}

static int run(Command *command, int argc, char **argv) {
    if (!parse_command(command, argc, argv))
        return EXIT_BAD_USAGE;
    if (command->action == SHOW_HELP)
        print_usage(command);
    else if (command->action == SHOW_VERSION)
        printf("%s " IRC_VERSION "\n", command->program);
    else if (command->action != SHOW_CFLAGS)
        return run_command(command);
    else if (!print_cflags(command))
        return EXIT_BAD_INPUT;
    return flush_output(command->program, stdout) ? EXIT_SUCCESS : EXIT_BAD_INPUT;
}

int main(int argc, char **argv) {
    set_up_process();
    Command command = {argc && text_starts_with(basename(argv[0]), "iropt") ? IROPT : IRC, .out = stdout,
                       .progress = isatty(STDERR_FILENO) ? show_progress : NULL};
    int status = run(&command, argc, argv);
    arena_free(&command.arena);
    return status;
}
