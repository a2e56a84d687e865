//! Memory for direct I/O.
//!
//! A disk is given a list of physically contiguous pieces, and a virtual disk pays for each. From
//! one huge page, a write of 160 KB takes a third less time than from forty small ones.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use memmap2::{Advice, MmapMut};

/// The unit of direct I/O.
pub const BLOCK_BYTES: usize = 4096;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Less than this is not worth the huge page's memory.
const MIN_HUGE_BYTES: usize = 64 << 10;

/// An empty buffer that starts on a block boundary, and stays there while within `capacity`.
pub fn aligned_buffer(capacity: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(capacity + BLOCK_BYTES);
    let padding = buffer.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
    buffer.split_off(padding)
}

/// 2 MiB of aligned zeros. They are never written to, and so take no memory.
pub fn aligned_zeros() -> Bytes {
    Bytes::from_owner(Lent(Arc::new(HugePage::new()), HUGE_PAGE_BYTES))
}

/// Lets this process have the huge pages that it asks for, and no others, which would add megabytes
/// to each thread. Before Linux 6.18 this does nothing.
pub fn allow_only_requested_huge_pages() {
    const EXCEPT_ADVISED: libc::c_ulong = 2;
    // SAFETY: The call takes only numbers.
    unsafe {
        libc::prctl(
            libc::PR_SET_THP_DISABLE,
            1 as libc::c_ulong,
            EXCEPT_ADVISED,
            0 as libc::c_ulong,
            0 as libc::c_ulong,
        )
    };
}

/// Where one direct write after another is put together.
#[derive(Default)]
pub struct DirectBuffer(Option<Arc<HugePage>>);

impl DirectBuffer {
    /// `length` aligned bytes, all of which `fill` has to write.
    pub fn fill(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> Bytes {
        if !(MIN_HUGE_BYTES..=HUGE_PAGE_BYTES).contains(&length) {
            let mut buffer = aligned_buffer(length);
            buffer.resize(length, 0);
            fill(&mut buffer);
            return buffer.freeze();
        }
        self.0.take_if(|page| Arc::get_mut(page).is_none());
        let page = self.0.get_or_insert_with(|| Arc::new(HugePage::new()));
        let HugePage { memory, aligned } = Arc::get_mut(page).expect("one that was lent is gone");
        fill(&mut memory[aligned.clone()][..length]);
        Bytes::from_owner(Lent(page.clone(), length))
    }
}

struct HugePage {
    memory: MmapMut,
    aligned: Range<usize>,
}

impl HugePage {
    fn new() -> Self {
        let memory = MmapMut::map_anon(2 * HUGE_PAGE_BYTES).expect("out of memory");
        let start = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        // Small pages are slower, but as correct.
        let _ = memory.advise_range(Advice::HugePage, start, HUGE_PAGE_BYTES);
        Self { memory, aligned: start..start + HUGE_PAGE_BYTES }
    }
}

/// The first so many bytes of a page.
struct Lent(Arc<HugePage>, usize);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0.memory[self.0.aligned.clone()][..self.1]
    }
}
