//! Reads an lz4 frame as strictly as the Java consumer does, so that none is stored that would
//! stop it: one frame, of independent blocks, with its end mark and with nothing after it.

use bytes::Buf;
use twox_hash::XxHash32;

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

/// In the flags: version 1 and independent blocks, and the optional parts.
const REQUIRED_FLAGS: u8 = 0b0110_0000;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;

/// In a block's length.
const UNCOMPRESSED: u32 = 1 << 31;

/// Appends the contents to the empty `plain`, and says whether they lay within the limit. `None` if
/// the frame is malformed. `block` is scratch space: Go's clients declare blocks of 4 MB.
pub fn read(
    frame: &[u8],
    block: &mut Vec<u8>,
    plain: &mut Vec<u8>,
    limit_bytes: usize,
) -> Option<bool> {
    let mut rest = frame.strip_prefix(&MAGIC)?;
    let (flags, block_size) = (*rest.first()?, *rest.get(1)?);
    let has = |flag: u8| flags & flag != 0;
    let mut descriptor = rest.split_off(..if has(CONTENT_SIZE) { 10 } else { 2 })?;
    let is_valid = flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS
        && matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70)
        && rest.try_get_u8().ok()? == (hash(descriptor) >> 8) as u8;
    let block_bytes = is_valid.then(|| 1 << (8 + 2 * (block_size >> 4)))?;
    if block.len() < block_bytes {
        *block = vec![0; block_bytes];
    }

    while let length @ 1.. = rest.try_get_u32_le().ok()? {
        let stored = rest
            .split_off(..(length & !UNCOMPRESSED) as usize)
            .filter(|stored| stored.len() <= block_bytes)?;
        check(has(BLOCK_CHECKSUMS), stored, &mut rest)?;
        if length & UNCOMPRESSED == 0 {
            let count = lz4_flex::block::decompress_into(stored, &mut block[..block_bytes]).ok()?;
            plain.extend_from_slice(&block[..count]);
        } else {
            plain.extend_from_slice(stored);
        }
        if plain.len() > limit_bytes {
            return Some(false);
        }
    }
    check(has(CONTENT_CHECKSUM), plain, &mut rest)?;
    descriptor.advance(2);
    let has_its_size =
        descriptor.try_get_u64_le().ok().is_none_or(|size| size == plain.len() as u64);
    (has_its_size && rest.is_empty()).then_some(true)
}

fn check(is_checksummed: bool, bytes: &[u8], rest: &mut &[u8]) -> Option<()> {
    (!is_checksummed || rest.try_get_u32_le().ok()? == hash(bytes)).then_some(())
}

fn hash(bytes: &[u8]) -> u32 {
    XxHash32::oneshot(0, bytes)
}
