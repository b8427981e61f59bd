# From a checkpoint's config.json to a running program; see docs/llm.md.
#   make MODEL=DIR                            continues a few token ids
#   make MODEL=DIR PROMPT='Once upon a time'  continues text, with Transformers' tokeniser
ARCH ?= native
CFLAGS ?= -std=c99 -O1 -Wall -Wextra
SOURCES = main.c config.c checkpoint.c weights.c batch.c forward.c moonkiln.c

run: build/llm
ifdef PROMPT
	printenv PROMPT | python3 tokens.py encode "$(MODEL)" | build/llm "$(MODEL)" | python3 tokens.py decode "$(MODEL)"
else
	echo 1 2 3 4 | build/llm "$(MODEL)"
endif

build/llm: $(SOURCES) llm.h build/bundle/moonkiln.h | jansson
	$(CC) $(CPPFLAGS) $(CFLAGS) -D_POSIX_C_SOURCE=200809L -Ibuild/bundle $(SOURCES) $(LDFLAGS) -ljansson -ldl -lm -o $@

build/bundle/moonkiln.h: build/config.json $(wildcard templates/*/*)
	moonkiln generate --model $< --arch $(ARCH) --templates templates --embed -o build/bundle
	touch $@

# The copy changes only with the model, and so do the kernels.
build/config.json: FORCE
	$(if $(MODEL),,$(error give the folder of a checkpoint, as in: make MODEL=DIR))
	@mkdir -p build && { cmp -s "$(MODEL)/config.json" $@ || cat "$(MODEL)/config.json" >$@; }

jansson:
	@$(CC) $(CPPFLAGS) -E -include jansson.h -xc /dev/null >/dev/null 2>&1 || \
	  { . ../../tools/setup.sh && need_packages libjansson-dev; }

.PHONY: run jansson FORCE
