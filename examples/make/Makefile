# Plain C with Make: from a model's config to a program that needs only the driver.
# A project would commit moonkiln/, so that only those who change config.json need moonkiln and nvcc.
ARCH ?= sm_90a
CFLAGS ?= -std=c99 -O2 -Wall -Wextra

attention: ../attention.c moonkiln/moonkiln.h
	$(CC) $(CFLAGS) -Imoonkiln $< -ldl -lm -o $@

moonkiln/moonkiln.h: config.json
	moonkiln generate --model $< --arch $(ARCH) --embed -o moonkiln
	touch $@
