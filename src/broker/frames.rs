//! Cuts a connection's bytes into frames, without copying them.
//!
//! Small frames are read many at a time, into a buffer that grows with the traffic. A large frame
//! is read straight into one allocation of its own, and is charged as its bytes arrive.

use std::rc::Rc;

use bytes::{Buf, BytesMut};

use super::api::{self, Api};
use super::budget::{Charge, Purpose};
use super::connection::Connection;
use super::request::Fault;
use crate::runtime;

const LENGTH_BYTES: usize = 4;
/// The length, the API's key and its version: enough to judge a frame by.
const PREFIX_BYTES: usize = 8;

const SMALL_FRAME_BYTES: usize = 64 << 10;
const MIN_BUFFER_BYTES: usize = 4 << 10;
const MAX_BUFFER_BYTES: usize = 2 * SMALL_FRAME_BYTES;

/// What a frame is given on its word alone. Beyond this its buffer doubles as it fills.
const TRUSTED_BYTES: usize = 2 << 20;

/// What is charged for a request besides its bytes.
const OVERHEAD_BYTES: usize = 1 << 10;

pub struct Frame {
    pub api: &'static Api,
    /// From the API's key on.
    pub bytes: BytesMut,
    pub charge: Charge,
}

pub struct Frames<'a> {
    connection: &'a Rc<Connection>,
    buffer: BytesMut,
    /// The size for the next buffer of small frames.
    buffer_bytes: usize,
    /// The last receive got less than it had room for.
    is_drained: bool,
}

impl<'a> Frames<'a> {
    pub fn new(connection: &'a Rc<Connection>) -> Self {
        Self {
            connection,
            buffer: BytesMut::new(),
            buffer_bytes: MIN_BUFFER_BYTES,
            is_drained: false,
        }
    }

    pub async fn next(&mut self) -> Result<Frame, Fault> {
        self.receive_small(LENGTH_BYTES).await?;
        let length =
            api::check_length((&self.buffer[..]).get_i32(), &self.connection.shard.config)?;
        self.receive_small(PREFIX_BYTES).await?;
        let mut prefix = &self.buffer[LENGTH_BYTES..];
        let api = api::find(prefix.get_i16(), prefix.get_i16(), length)?;

        let (frame_bytes, is_large) = (LENGTH_BYTES + length, length > SMALL_FRAME_BYTES);
        let mut charge = Charge::new(
            self.connection,
            if is_large { Purpose::LargeFrame } else { Purpose::SmallFrame },
        );
        if is_large {
            Box::pin(self.receive_large(frame_bytes, &mut charge)).await?;
        } else {
            self.receive_small(frame_bytes).await?;
        }
        charge.wait_for_room().await;
        charge.raise_to(frame_bytes + OVERHEAD_BYTES);
        self.buffer.advance(LENGTH_BYTES);
        Ok(Frame { api, bytes: self.buffer.split_to(length), charge })
    }

    async fn receive_small(&mut self, wanted_bytes: usize) -> Result<(), Fault> {
        while self.buffer.len() < wanted_bytes {
            self.buffer_bytes =
                self.buffer_bytes.max((2 * wanted_bytes).next_power_of_two()).min(MAX_BUFFER_BYTES);
            let least_bytes = wanted_bytes.max(self.buffer_bytes / 4);
            if !(least_bytes..=MAX_BUFFER_BYTES).contains(&self.buffer.capacity()) {
                self.move_to_buffer_of(self.buffer_bytes);
            }
            let room_bytes = self.buffer.capacity() - self.buffer.len();
            if self.receive(room_bytes).await? >= self.buffer_bytes / 2 {
                self.buffer_bytes = (2 * self.buffer_bytes).min(MAX_BUFFER_BYTES);
            }
        }
        Ok(())
    }

    /// Also takes the next frame's prefix, so that a run of large frames is never copied.
    async fn receive_large(
        &mut self,
        frame_bytes: usize,
        charge: &mut Charge,
    ) -> Result<(), Fault> {
        let end = frame_bytes + PREFIX_BYTES;
        while self.buffer.len() < frame_bytes {
            charge.raise_to(self.buffer.len());
            if !charge.has_room() {
                self.connection.receiving_since.set(None);
                charge.wait_for_room().await;
            }
            if self.buffer.capacity() < end.min(TRUSTED_BYTES)
                || self.buffer.capacity() == self.buffer.len()
            {
                self.move_to_buffer_of(end.min(TRUSTED_BYTES.max(2 * self.buffer.len())));
            }
            self.connection.receiving_since.update(|since| since.or_else(|| Some(runtime::now())));
            self.receive(end.min(self.buffer.capacity()) - self.buffer.len()).await?;
        }
        self.connection.receiving_since.set(None);
        // The rest of the buffer is not for small frames, which would keep all of it alive.
        drop(self.buffer.split_off(self.buffer.len()));
        self.buffer_bytes = MIN_BUFFER_BYTES;
        Ok(())
    }

    async fn receive(&mut self, length: usize) -> Result<usize, Fault> {
        match self.connection.socket.receive(&mut self.buffer, length, self.is_drained).await {
            Ok(0) | Err(_) => Err(Fault::HungUp),
            Ok(count) => {
                self.is_drained = count < length;
                Ok(count)
            }
        }
    }

    fn move_to_buffer_of(&mut self, capacity: usize) {
        let mut buffer = self.connection.shard.buffers.borrow_mut().take(capacity);
        buffer.extend_from_slice(&self.buffer);
        self.buffer = buffer;
    }
}
