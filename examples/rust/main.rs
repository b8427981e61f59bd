//! Attention from Rust, checked against a plain loop.

mod moonkiln;

use moonkiln::*;
use std::ffi::{c_void, CStr, CString};
use std::mem::{size_of_val, transmute};
use std::os::raw::c_char;
use std::ptr::{null, null_mut};

const TOKENS: usize = 200;
const HEAD_DIM: usize = 128;

extern "C" {
    fn dlopen(name: *const c_char, flags: i32) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// Calls the driver, for device memory. A real program would use its own allocator.
macro_rules! driver {
    ($name:ident($($value:expr => $type:ty),*)) => {{
        const RTLD_NOW: i32 = 2;
        let (library, name) = (CString::new("libcuda.so.1").unwrap(), CString::new(stringify!($name)).unwrap());
        let function: Option<extern "C" fn($($type),*) -> i32> =
            transmute(dlsym(dlopen(library.as_ptr(), RTLD_NOW), name.as_ptr()));
        assert_eq!(function.unwrap()($($value),*), 0, stringify!($name));
    }};
}

unsafe fn to_device<T>(values: &[T]) -> *mut c_void {
    let (mut device, bytes) = (null_mut(), size_of_val(values));
    driver!(cuMemAlloc_v2(&mut device => *mut *mut c_void, bytes + 1 => usize));
    driver!(cuMemcpyHtoD_v2(device => *mut c_void, values.as_ptr() => *const T, bytes => usize));
    device
}

fn widen(bf16: u16) -> f64 {
    f32::from_bits((bf16 as u32) << 16) as f64
}

fn random_bf16(mut seed: u32) -> Vec<u16> {
    let next = || {
        seed = seed.wrapping_mul(1664525).wrapping_add(1013904223);
        (((seed >> 16) as f32 / 16384.0 - 2.0).to_bits() >> 16) as u16
    };
    std::iter::repeat_with(next).take(TOKENS * HEAD_DIM).collect()
}

fn wrong_in_row(query: &[u16], k: &[u16], v: &[u16], out: &[u16]) -> usize {
    let logit = |key: &[u16]| query.iter().zip(key).map(|(&a, &b)| widen(a) * widen(b)).sum::<f64>();
    let weights: Vec<f64> = k.chunks(HEAD_DIM).map(|key| (logit(key) / (HEAD_DIM as f64).sqrt()).exp()).collect();
    let total: f64 = weights.iter().sum();
    let exact = |d: usize| v.chunks(HEAD_DIM).zip(&weights).map(|(value, w)| w * widen(value[d])).sum::<f64>() / total;
    (0..HEAD_DIM).filter(|&d| !((widen(out[d]) - exact(d)).abs() < 0.016)).count()
}

unsafe fn run() -> Result<(), String> {
    let shape = mk_tensor4(null(), BF16, 1, TOKENS as i64, 1, HEAD_DIM as i64);
    let (mut desc, mut plan) = (AttentionDesc::new(shape, shape, shape, shape), Plan::new());
    let mut context = null_mut();
    let opened = mk_create(&mut context, 0);
    if opened == ERROR_NO_DRIVER {
        println!("stopping after the plan: {}", last_error());
        check(mk_attention_forward_plan(&Device::h100(), &desc, &mut plan))?;
        println!("plan for an H100: {}", CStr::from_ptr(plan.kernel).to_string_lossy());
        return Ok(());
    }
    check(opened)?;
    check(mk_attention_forward_plan(mk_device_of(context), &desc, &mut plan))?;
    println!("plan: {}", CStr::from_ptr(plan.kernel).to_string_lossy());

    let mut primary = null_mut();
    driver!(cuDevicePrimaryCtxRetain(&mut primary => *mut *mut c_void, 0 => i32));
    driver!(cuCtxSetCurrent(primary => *mut c_void));
    let (q, k, v, mut out) = (random_bf16(1), random_bf16(2), random_bf16(3), vec![0u16; TOKENS * HEAD_DIM]);
    desc.q.data = to_device(&q);
    desc.k.data = to_device(&k);
    desc.v.data = to_device(&v);
    desc.out.data = to_device(&out);
    let workspace = to_device(&vec![0u8; plan.workspace_bytes]);
    check(mk_attention_forward(context, &desc, workspace, plan.workspace_bytes, null_mut()))?;
    driver!(cuMemcpyDtoH_v2(out.as_mut_ptr() => *mut u16, desc.out.data => *mut c_void, 2 * out.len() => usize));
    for memory in [desc.q.data, desc.k.data, desc.v.data, desc.out.data, workspace] {
        driver!(cuMemFree_v2(memory => *mut c_void));
    }
    mk_destroy(context);

    let rows = q.chunks(HEAD_DIM).zip(out.chunks(HEAD_DIM));
    let wrong: usize = rows.map(|(query, result)| wrong_in_row(query, &k, &v, result)).sum();
    println!("checked {} values: {} wrong", out.len(), wrong);
    if wrong == 0 {
        Ok(())
    } else {
        Err("the result is wrong".into())
    }
}

fn main() -> Result<(), String> {
    unsafe { run() }
}
