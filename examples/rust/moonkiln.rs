//! The part of moonkiln.h that the example uses. The layouts are an ABI: later versions only add fields at the end,
//! and each struct states its own size, so these declarations stay right.

use std::ffi::{c_void, CStr};
use std::os::raw::c_char;

pub const BF16: i32 = 3;
pub const ERROR_NO_DRIVER: i32 = 5;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tensor {
    pub data: *mut c_void,
    dtype: i32,
    rank: i32,
    shape: [i64; 5],
    stride: [i64; 5],
}

#[repr(C)]
pub struct Device {
    size: u32,
    compute_capability: i32,
    sm_count: i32,
    shared_bytes_per_block: i32,
    shared_bytes_per_sm: i32,
}

/// The first fields of mk_plan.
#[repr(C)]
pub struct Plan {
    size: u32,
    output_count: i32,
    pub kernel: *const c_char,
    left_out: *const c_char,
    pub workspace_bytes: usize,
}

/// The first fields of mk_attention_desc; the rest count as zero.
#[repr(C)]
pub struct AttentionDesc {
    size: u32,
    family: i32,
    kernel: *const c_char,
    pub q: Tensor,
    pub k: Tensor,
    pub v: Tensor,
    pub out: Tensor,
}

#[link(name = "moonkiln", kind = "static")]
extern "C" {
    fn mk_last_error() -> *const c_char;
    pub fn mk_create(context: *mut *mut c_void, device_ordinal: i32) -> i32;
    pub fn mk_destroy(context: *mut c_void);
    pub fn mk_device_of(context: *const c_void) -> *const Device;
    pub fn mk_tensor4(data: *const c_void, dtype: i32, n0: i64, n1: i64, n2: i64, n3: i64) -> Tensor;
    pub fn mk_attention_forward_plan(device: *const Device, desc: *const AttentionDesc, plan: *mut Plan) -> i32;
    pub fn mk_attention_forward(
        context: *mut c_void,
        desc: *const AttentionDesc,
        workspace: *mut c_void,
        workspace_bytes: usize,
        stream: *mut c_void,
    ) -> i32;
}

fn size_of<T>() -> u32 {
    std::mem::size_of::<T>() as u32
}

impl Device {
    pub fn h100() -> Self {
        Device {
            size: size_of::<Self>(),
            compute_capability: 90,
            sm_count: 132,
            shared_bytes_per_block: 227 * 1024,
            shared_bytes_per_sm: 228 * 1024,
        }
    }
}

impl Plan {
    pub fn new() -> Self {
        let null = std::ptr::null();
        Plan { size: size_of::<Self>(), output_count: 0, kernel: null, left_out: null, workspace_bytes: 0 }
    }
}

impl AttentionDesc {
    pub fn new(q: Tensor, k: Tensor, v: Tensor, out: Tensor) -> Self {
        AttentionDesc { size: size_of::<Self>(), family: 0, kernel: std::ptr::null(), q, k, v, out }
    }
}

pub fn last_error() -> String {
    unsafe { CStr::from_ptr(mk_last_error()) }.to_string_lossy().into_owned()
}

pub fn check(status: i32) -> Result<(), String> {
    if status == 0 {
        Ok(())
    } else {
        Err(last_error())
    }
}
