//! Kafka's four codecs, in the framings that its clients use, with a limit on expansion.

use std::io::{self, Read, Write};

use bytes::{BufMut, BytesMut};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::{BatchError, HEADER_BYTES, Header, Records, lz4};

/// A stored batch was held to the limit of its time, which may have been the highest.
pub const MAX_STORED_EXPANDED_BYTES: usize = i32::MAX as usize - 8;

/// Opens snappy as Java frames it; librdkafka sends one raw block. Two version numbers follow.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

/// Below this, lz4's frames use the fast compressor.
const LEAST_THOROUGH_LZ4: i32 = 2;

/// How a batch's records are compressed. The numbers are the ones in its attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: u16) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }
}

/// A codec and how hard it should try.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compression {
    pub codec: Codec,
    /// For gzip, lz4 and zstd; `None` is the codec's own default.
    pub level: Option<i32>,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        Self { codec, level: None }
    }
}

impl Compression {
    pub(super) fn compress(self, plain: &[u8], out: &mut BytesMut) {
        self.write(plain, out.writer()).expect("writing to memory cannot fail");
    }

    fn write(self, plain: &[u8], mut out: impl Write) -> io::Result<()> {
        match self.codec {
            Codec::None => out.write_all(plain),
            Codec::Gzip => {
                let level = self.level.and_then(|level| u32::try_from(level).ok());
                let level = level.map(flate2::Compression::new).unwrap_or_default();
                let mut encoder = flate2::write::GzEncoder::new(out, level);
                encoder.write_all(plain)?;
                encoder.try_finish()
            }
            Codec::Snappy => {
                out.write_all(XERIAL_MAGIC)?;
                out.write_all(&XERIAL_VERSIONS)?;
                let mut encoder = snap::raw::Encoder::new();
                plain.chunks(XERIAL_BLOCK_BYTES).try_for_each(|block| {
                    let block = encoder.compress_vec(block)?;
                    out.write_all(&(block.len() as u32).to_be_bytes())?;
                    out.write_all(&block)
                })
            }
            // The Java consumer cannot read linked blocks. Only the C library has levels.
            Codec::Lz4 if let Some(level) = self.level => {
                let mut encoder = ::lz4::EncoderBuilder::new()
                    .block_mode(::lz4::BlockMode::Independent)
                    .block_size(::lz4::BlockSize::Max64KB)
                    .level(level.max(LEAST_THOROUGH_LZ4) as u32)
                    .build(out)?;
                encoder.write_all(plain)?;
                encoder.finish().1
            }
            Codec::Lz4 => {
                let frame = FrameInfo::new()
                    .block_mode(BlockMode::Independent)
                    .block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(plain)?;
                Ok(encoder.try_finish()?)
            }
            Codec::Zstd => out.write_all(&zstd::bulk::compress(plain, self.level.unwrap_or(0))?),
        }
    }
}

/// Decompresses batches into a buffer that it reuses.
#[derive(Default)]
pub struct Decompressor {
    plain: Vec<u8>,
    lz4_block: Vec<u8>,
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    /// The records of one whole `batch`, unless they expand to more than `limit_bytes`.
    pub fn records<'a>(
        &'a mut self,
        batch: &'a [u8],
        limit_bytes: usize,
    ) -> Result<Records<'a>, BatchError> {
        let header = Header::parse(batch)?;
        Ok(Records::new(header, self.expand(header.codec(), &batch[HEADER_BYTES..], limit_bytes)?))
    }

    pub(super) fn expanded_bytes(&self) -> usize {
        self.plain.len()
    }

    pub(super) fn expand<'a>(
        &'a mut self,
        codec: Codec,
        body: &'a [u8],
        limit_bytes: usize,
    ) -> Result<&'a [u8], BatchError> {
        let plain = &mut self.plain;
        plain.clear();
        let fits = match codec {
            Codec::None => return Ok(body),
            Codec::Gzip => read(flate2::bufread::MultiGzDecoder::new(body), plain, limit_bytes),
            Codec::Snappy => read_snappy(body, plain, limit_bytes),
            Codec::Lz4 => lz4::read(body, &mut self.lz4_block, plain, limit_bytes)
                .ok_or(io::ErrorKind::InvalidData.into()),
            Codec::Zstd => {
                let context = self.zstd.get_or_insert_with(DCtx::create);
                context.reset(ResetDirective::SessionOnly).expect("a session can always be reset");
                read(zstd::stream::read::Decoder::with_context(body, context), plain, limit_bytes)
            }
        };
        match fits {
            Ok(true) => Ok(plain),
            Ok(false) => Err(BatchError::ExpandsTooFar { limit_bytes }),
            Err(_) => Err(BatchError::Invalid("its records cannot be decompressed")),
        }
    }
}

/// Reads to the end, and says whether that lay within the limit.
fn read(decoder: impl Read, plain: &mut Vec<u8>, limit_bytes: usize) -> io::Result<bool> {
    Ok(decoder.take((limit_bytes as u64).saturating_add(1)).read_to_end(plain)? <= limit_bytes)
}

fn read_snappy(body: &[u8], plain: &mut Vec<u8>, limit_bytes: usize) -> io::Result<bool> {
    let Some(mut blocks) = body.strip_prefix(XERIAL_MAGIC) else {
        return read_snappy_block(body, plain, limit_bytes);
    };
    blocks.read_exact(&mut [0; XERIAL_VERSIONS.len()])?;
    while !blocks.is_empty() {
        let mut length = [0; 4];
        blocks.read_exact(&mut length)?;
        let block = blocks.split_off(..u32::from_be_bytes(length) as usize);
        if !read_snappy_block(block.ok_or(io::ErrorKind::UnexpectedEof)?, plain, limit_bytes)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn read_snappy_block(block: &[u8], plain: &mut Vec<u8>, limit_bytes: usize) -> io::Result<bool> {
    let start = plain.len();
    let end = start + snap::raw::decompress_len(block)?;
    if end <= limit_bytes {
        plain.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
    }
    Ok(end <= limit_bytes)
}
