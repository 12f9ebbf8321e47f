// Compiles a program that is held in a string, and runs it, with no file in between.
#include <irc.h>
#include <irrun.h>
#include <stdio.h>

static const char program[] = "(%x) = pd_op.data () {name:\"x\"} -> tensor<-1xf32>\n"
                              "(%y) = pd_op.cumsum (%x) {axis:0}\n"
                              "() = pd_op.fetch (%y) {name:\"y\"}\n";

static void show(const irc_diagnostic *diagnostic, void *stream) { fputs(diagnostic->text, stream); }

int main(void) {
    irc_source source = {.name = "sums.ir", .program = {program, sizeof program - 1}};
    irc_bytes compiled;
    if (!irc_compile(&source, (const char *[]){"--target", "cpu", NULL}, show, stderr, &compiled))
        return 1;
    irc_error error;
    irc_model *model = irc_model_load(compiled.data, compiled.size, &error);
    irc_free_bytes(&compiled);
    irc_context *context = model ? irc_context_create(model, NULL, &error) : NULL;
    irc_tensor x = {IRC_F32, 1, {3}, .data = (float[]){1, 2, 3}};
    bool ran = context && irc_run(context, &x, &error);
    if (ran)
        printf("the total is %g\n", ((const float *)irc_output(context, 0).data)[2]);
    else
        fprintf(stderr, "%s\n", error.message);
    irc_context_destroy(context);
    irc_model_close(model);
    return !ran;
}
