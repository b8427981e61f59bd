# Rust with rustc alone. Under Cargo, the cc crate would compile the same header from build.rs.
ARCH ?= sm_90a

attention: main.rs moonkiln.rs libmoonkiln.a
	rustc --edition 2021 -O -D warnings -C strip=symbols -L . $< -o $@

libmoonkiln.a: moonkiln/moonkiln.h
	$(CC) -x c -O2 -fPIC -DMOONKILN_IMPLEMENTATION -c $< -o moonkiln.o
	$(AR) crs $@ moonkiln.o

moonkiln/moonkiln.h:
	moonkiln generate --op attention_forward --head-dim 128 --dtype bf16 --arch $(ARCH) --embed -o moonkiln
