// Stacks, and a switch between them that saves registers only: swapcontext also makes a system call.
#pragma once

namespace emu {

class Fibre {
public:
  Fibre() = default; // stands for the caller's own stack until start()
  Fibre(const Fibre &) = delete;
  ~Fibre();

  void start(void (*entry)()); // entry must never return
  void switch_to(Fibre &next) { switch_stacks(&saved, next.saved); }

private:
  static void switch_stacks(void **save, void *load) __asm__("emu_switch_stacks");
  char *stack = nullptr;
  void *saved = nullptr;
};

// After a fault, stacks still carry AddressSanitizer's marks for frames that never returned.
void discard_idle_stacks();

} // namespace emu
