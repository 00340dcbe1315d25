//! Where the driver's calls keep their sizes, streams and kernels.

use crate::sys::Handle;

/// A parameter's place in a call's parameter struct, in 8-byte words, and its name there.
#[derive(Clone, Copy, Debug)]
pub struct Param(pub usize, pub &'static str);

#[derive(Clone, Copy, Debug)]
pub enum Size {
    Unknown,
    /// The product of the parameters and of an element's bytes.
    Product(&'static [Param], u64),
    /// The product of `count` words from `first` on, in the struct that the first parameter points to.
    Extent {
        first: usize,
        count: usize,
    },
    /// The sum of an array.
    Sum {
        sizes: Param,
        count: Param,
    },
    /// The sum of the first words of an array's entries, which are `DECOMPRESSION_WORDS` long.
    Decompressions {
        list: Param,
        count: Param,
    },
    /// The sum of the extents in an array of 3D copies, or with no count the extent of one.
    Copies3d {
        list: Param,
        count: Option<Param>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Stream {
    Unknown,
    Default,
    At(Param),
    InLaunchConfig,
}

pub const LAUNCH_CONFIG_STREAM: usize = 4;
pub const COPY_2D_WIDTH: usize = 14;
pub const COPY_3D_WIDTH: usize = 22;
pub const DECOMPRESSION_WORDS: usize = 8;
/// An entry in a batch of 3D copies begins with its source.
pub const BATCH_3D_WORDS: usize = 14;
pub const BATCH_3D_DESTINATION: usize = 5;
pub const BATCH_3D_EXTENT: usize = 10;
pub const OPERAND_IS_POINTER: u32 = 1;

const BATCH_3D: Size = Size::Copies3d { list: Param(1, "opList"), count: Some(Param(0, "numOps")) };

/// Where a driver call keeps its size and its stream. `name` has its version, because the parameters differ by it.
pub fn size_and_stream(name: &str) -> (Size, Stream) {
    let stream = |word| Stream::At(Param(word, "hStream"));
    let bytes = |params| Size::Product(params, 1);
    let blocking_or = |word| if name.contains("Async") { stream(word) } else { Stream::Default };
    let element = || match name {
        _ if name.contains("D32") => 4,
        _ if name.contains("D16") => 2,
        _ => 1,
    };
    match name.replace("Async", "").as_str() {
        "cuLaunchKernel" | "cuLaunchCooperativeKernel" => (Size::Unknown, stream(5)),
        "cuLaunchKernelEx" => (Size::Unknown, Stream::InLaunchConfig),
        "cuGraphLaunch" => (Size::Unknown, stream(1)),
        "cuStreamSynchronize" => (Size::Unknown, stream(0)),
        "cuMemcpy" | "cuMemcpyHtoD_v2" | "cuMemcpyDtoH_v2" | "cuMemcpyDtoD_v2" => {
            (bytes(&[Param(2, "ByteCount")]), blocking_or(3))
        }
        "cuMemcpyDtoA_v2" | "cuMemcpyAtoD_v2" | "cuMemcpyHtoA_v2" | "cuMemcpyAtoH_v2" => {
            (bytes(&[Param(3, "ByteCount")]), blocking_or(4))
        }
        "cuMemcpyAtoA_v2" | "cuMemcpyPeer" => (bytes(&[Param(4, "ByteCount")]), blocking_or(5)),
        "cuMemcpy2D_v2" | "cuMemcpy2DUnaligned_v2" => (Size::Extent { first: COPY_2D_WIDTH, count: 2 }, blocking_or(1)),
        "cuMemcpy3D_v2" | "cuMemcpy3DPeer" => (Size::Extent { first: COPY_3D_WIDTH, count: 3 }, blocking_or(1)),
        "cuMemcpyBatch" => (Size::Sum { sizes: Param(2, "sizes"), count: Param(3, "count") }, stream(8)),
        "cuMemcpyBatch_v2" => (Size::Sum { sizes: Param(2, "sizes"), count: Param(3, "count") }, stream(7)),
        "cuMemcpyWithAttributes" => (bytes(&[Param(2, "size")]), stream(4)),
        "cuMemcpy3DWithAttributes" => (Size::Copies3d { list: Param(0, "op"), count: None }, stream(2)),
        "cuMemcpy3DBatch" => (BATCH_3D, stream(4)),
        "cuMemcpy3DBatch_v2" => (BATCH_3D, stream(3)),
        "cuMemBatchDecompress" => {
            let size = Size::Decompressions { list: Param(0, "paramsArray"), count: Param(1, "count") };
            (size, Stream::At(Param(4, "stream")))
        }
        "cuMemPrefetch" => (bytes(&[Param(1, "count")]), stream(3)),
        "cuMemPrefetch_v2" => (bytes(&[Param(1, "count")]), stream(4)),
        "cuMemPrefetchBatch" | "cuMemDiscardAndPrefetchBatch" => {
            (Size::Sum { sizes: Param(1, "sizes"), count: Param(2, "count") }, stream(7))
        }
        "cuLaunchHostFunc" | "cuLaunchHostFunc_v2" | "cuStreamAddCallback" => (Size::Unknown, stream(0)),
        "cuWaitExternalSemaphores" => (Size::Unknown, Stream::At(Param(3, "stream"))),
        wait if wait.starts_with("cuStreamWaitValue") || wait.starts_with("cuStreamBatchMemOp") => {
            (Size::Unknown, Stream::At(Param(0, "stream")))
        }
        // The blocking memsets and cuMemAlloc have first versions with 32-bit sizes.
        set if set.starts_with("cuMemsetD") && (name.ends_with("_v2") || name.ends_with("Async")) => {
            if set.starts_with("cuMemsetD2D") {
                (Size::Product(&[Param(3, "Width"), Param(4, "Height")], element()), blocking_or(5))
            } else {
                (Size::Product(&[Param(2, "N")], element()), blocking_or(3))
            }
        }
        _ => match name {
            "cuMemAlloc_v2"
            | "cuMemAllocHost_v2"
            | "cuMemHostAlloc"
            | "cuMemAllocManaged"
            | "cuMemHostRegister_v2"
            | "cuMemAllocAsync"
            | "cuMemAllocFromPoolAsync" => (bytes(&[Param(1, "bytesize")]), Stream::Unknown),
            "cuMemAllocPitch_v2" => (bytes(&[Param(2, "WidthInBytes"), Param(3, "Height")]), Stream::Unknown),
            "cuMemCreate" => (bytes(&[Param(1, "size")]), Stream::Unknown),
            _ => (Size::Unknown, Stream::Unknown),
        },
    }
}

/// Where a launch keeps its kernel's handle.
pub fn function(name: &str) -> Option<Param> {
    match name {
        "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Some(Param(0, "f")),
        "cuLaunchKernelEx" => Some(Param(1, "f")),
        _ => None,
    }
}

/// Where a call that adds a node of any type keeps the node's parameters.
pub fn added_node(name: &str) -> Option<Param> {
    match name {
        "cuGraphAddNode" => Some(Param(4, "nodeParams")),
        "cuGraphAddNode_v2" => Some(Param(5, "nodeParams")),
        _ => None,
    }
}

impl Size {
    /// # Safety
    /// `params` is the call's parameter struct, and the pointers in it are null or as valid as the driver requires.
    #[inline(never)]
    pub unsafe fn read(&self, params: *const u64) -> Option<u64> {
        // SAFETY: the words lie within the structs, as a test checks against the headers.
        unsafe {
            match *self {
                Self::Unknown => None,
                Self::Product(factors, element) => {
                    factors.iter().try_fold(element, |product, factor| product.checked_mul(word(params, factor.0)?))
                }
                Self::Extent { first, count } => {
                    let copy = word(params, 0)? as *const u64;
                    (first..first + count).try_fold(1u64, |product, index| product.checked_mul(word(copy, index)?))
                }
                Self::Sum { sizes, count } => {
                    sum_of(word(params, sizes.0)?, word(params, count.0)?, 1, |size| word(size, 0))
                }
                Self::Decompressions { list, count } => {
                    sum_of(word(params, list.0)?, word(params, count.0)?, DECOMPRESSION_WORDS, |entry| word(entry, 0))
                }
                Self::Copies3d { list, count } => {
                    let count = count.map_or(Some(1), |count| word(params, count.0))?;
                    sum_of(word(params, list.0)?, count, BATCH_3D_WORDS, |copy| bytes_of_3d_copy(copy))
                }
            }
        }
    }
}

/// # Safety
/// `list` is null, or has `count` entries of `words` words.
unsafe fn sum_of(list: u64, count: u64, words: usize, size_of: impl Fn(*const u64) -> Option<u64>) -> Option<u64> {
    let list = Some(list as *const u64).filter(|list| !list.is_null())?;
    // SAFETY: by the caller's promise.
    (0..count as usize).try_fold(0u64, |sum, index| sum.checked_add(size_of(unsafe { list.add(index * words) })?))
}

/// `None` if either side is an array, whose extent is in elements.
///
/// # Safety
/// `copy` is an entry in a batch of 3D copies.
unsafe fn bytes_of_3d_copy(copy: *const u64) -> Option<u64> {
    // SAFETY: by the caller's promise.
    let at = |index| unsafe { word(copy, index) };
    if at(0)? as u32 != OPERAND_IS_POINTER || at(BATCH_3D_DESTINATION)? as u32 != OPERAND_IS_POINTER {
        return None;
    }
    (BATCH_3D_EXTENT..BATCH_3D_EXTENT + 3).try_fold(1u64, |product, index| product.checked_mul(at(index)?))
}

impl Stream {
    /// # Safety
    /// As for [`Size::read`].
    #[inline(always)]
    pub unsafe fn read(&self, params: *const u64) -> Option<Handle> {
        // SAFETY: as in `Size::read`.
        let handle = unsafe {
            match *self {
                Self::Unknown => return None,
                Self::Default => 0,
                Self::At(param) => word(params, param.0)?,
                Self::InLaunchConfig => word(word(params, 0)? as *const u64, LAUNCH_CONFIG_STREAM)?,
            }
        };
        Some(handle as Handle)
    }
}

/// # Safety
/// `words` is null or has more than `index` words.
#[inline]
pub unsafe fn word(words: *const u64, index: usize) -> Option<u64> {
    if words.is_null() {
        return None;
    }
    // SAFETY: by the caller's promise.
    Some(unsafe { words.add(index).read_unaligned() })
}
