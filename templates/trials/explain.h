/* Plans the one shape for the compute capability in argv[1], and prints dispatch's verdict on each kernel.
 * Fields are parted by tabs. */

static void observe(const mki_row *row, int verdict, double cost) {
  static const char *const words[] = {"tuned", "fits", "instructions", "shared", "unasked", "unfit", "others"};
  printf("verdict\t%s\t%s\t%s\t%.17g\t%s\t%d\n", row->info.role, row->info.name, words[verdict], cost, row->info.traits,
         row->info.shared_bytes);
}

int main(int argc, char **argv) {
  static trial t;
  if (argc != 2) return EXIT_FAILURE;
  t.device = mk_device_init((int32_t)strtol(argv[1], NULL, 10));
  const mk_status status = plan_shape(&t, shapes[0], NULL);
  if (status == MK_OK)
    printf("chosen\t%s\t%zu\n", t.plan.kernel, t.plan.workspace_bytes);
  else
    printf("refused\t%s\t%s\n", mk_status_name(status), mk_last_error());
  return EXIT_SUCCESS;
}
