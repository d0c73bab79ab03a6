//! The device and its queue. wgpu reports errors to handlers, and by default panics; here they become
//! results.

use super::replay::Run;
use crate::Error;
use crate::gpu::launcher::Launcher;
use crate::gpu::lock;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

/// The host may be this many submissions ahead of the GPU.
const MOST_IN_FLIGHT: usize = 32;

/// Sleeping on the GPU costs some 30 µs, so short waits spin.
const SPIN: Duration = Duration::from_micros(500);

/// Transfers go through staging buffers of at most this size.
const STAGING_BYTES: usize = 64 << 20;

pub struct Context {
    pub device: wgpu::Device,
    queue: wgpu::Queue,
    pub limits: wgpu::Limits,
    /// Held through each use of the device, so that an error belongs to the thread that caused it.
    turn: Mutex<Turn>,
    error: Arc<Mutex<Option<wgpu::Error>>>,
    lost: Arc<OnceLock<String>>,
    /// Its jobs hold the context. Pools drain it as they go, so no job is the last to.
    pub launcher: Launcher<Run>,
}

/// What only the thread that is using the device may touch.
#[derive(Default)]
pub struct Turn {
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    /// The bytes of uploads that wait for the next submission.
    staged: usize,
    readback: Option<wgpu::Buffer>,
}

pub fn failed(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("wgpu: {error}"))
}

impl Context {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let (error, lost) = (Arc::new(Mutex::new(None)), Arc::new(OnceLock::new()));
        let (first_error, loss) = (error.clone(), lost.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            _ = lock(&first_error).get_or_insert(error)
        }));
        device.set_device_lost_callback(move |reason, message| {
            _ = loss.set(format!("{reason:?} {message}"))
        });
        let (turn, launcher) = Default::default();
        Self { limits: device.limits(), device, queue, turn, error, lost, launcher }
    }

    /// Runs `f`, and fails if wgpu reported an error meanwhile. `bytes` is what `f` allocates.
    pub fn attempt<T>(
        &self,
        bytes: usize,
        f: impl FnOnce(&mut Turn) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.launcher.drain()?;
        self.attempt_now(bytes, f)
    }

    /// The same, ahead of the launcher's jobs.
    pub fn attempt_now<T>(
        &self,
        bytes: usize,
        f: impl FnOnce(&mut Turn) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut turn = lock(&self.turn);
        let result = f(&mut turn);
        match (self.lost.get(), lock(&self.error).take()) {
            (Some(reason), _) => {
                Err(failed(format_args!("the device was lost ({})", reason.trim())))
            }
            (_, Some(wgpu::Error::OutOfMemory { .. })) => Err(Error::OutOfMemory { bytes }),
            (_, Some(error)) => Err(failed(error)),
            (None, None) => result,
        }
    }

    /// A buffer for a shader's parameters.
    pub fn uniform(&self, bytes: usize) -> Result<wgpu::Buffer, Error> {
        let descriptor = wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage: wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        };
        self.attempt(bytes, |_| Ok(self.device.create_buffer(&descriptor)))
    }

    /// Queues a write, which takes effect before the next submission.
    pub fn write(&self, buffer: &wgpu::Buffer, offset: usize, contents: &[u8]) {
        self.queue.write_buffer(buffer, offset as u64, contents);
    }

    pub fn submit(
        &self,
        turn: &mut Turn,
        commands: Option<wgpu::CommandEncoder>,
    ) -> Result<(), Error> {
        turn.in_flight.extend(self.queue.submit(commands.map(wgpu::CommandEncoder::finish)));
        turn.staged = 0;

        if turn.in_flight.len() > MOST_IN_FLIGHT {
            let submission_index = turn.in_flight.drain(..MOST_IN_FLIGHT / 2).next_back();
            self.device
                .poll(wgpu::PollType::Wait { submission_index, timeout: None })
                .map_err(failed)?;
        }
        Ok(())
    }

    fn wait(&self, turn: &mut Turn) -> Result<(), Error> {
        turn.in_flight.clear();
        let start = Instant::now();
        while start.elapsed() < SPIN {
            if self.device.poll(wgpu::PollType::Poll).map_err(failed)?.is_queue_empty() {
                return Ok(());
            }
        }
        self.device.poll(wgpu::PollType::wait_indefinitely()).map(drop).map_err(failed)
    }

    /// Waits for all queued work.
    pub fn finish(&self) -> Result<(), Error> {
        self.attempt(0, |turn| {
            if turn.staged > 0 {
                self.submit(turn, None)?;
            }
            self.wait(turn)
        })
    }

    pub fn upload(&self, buffer: &wgpu::Buffer, contents: &[u8]) -> Result<(), Error> {
        self.attempt(contents.len(), |turn| {
            // Copies come in whole words; the buffer is padded for the last.
            let (words, rest) = contents.split_at(contents.len() / 4 * 4);
            if !rest.is_empty() {
                self.write(buffer, words.len(), &[rest, &[0; 3]].concat()[..4]);
            }
            for (number, part) in words.chunks(STAGING_BYTES).enumerate() {
                self.write(buffer, number * STAGING_BYTES, part);
                // Each write holds a staging buffer, however small, until it has been carried out.
                turn.staged += part.len().max(1 << 16);
                if turn.staged >= STAGING_BYTES {
                    self.submit(turn, None)?;
                    self.wait(turn)?;
                }
            }
            turn.staged += rest.len() << 16;
            Ok(())
        })
    }

    pub fn download(&self, buffer: &wgpu::Buffer, contents: &mut [u8]) -> Result<(), Error> {
        self.attempt(contents.len(), |turn| {
            for (number, part) in contents.chunks_mut(STAGING_BYTES).enumerate() {
                let commands = self.device.create_command_encoder(&Default::default());
                self.read_after(turn, commands, buffer, number * STAGING_BYTES, part)?;
            }
            Ok(())
        })
    }

    /// Submits `commands`, and waits to read part of a buffer.
    pub fn read_after(
        &self,
        turn: &mut Turn,
        mut commands: wgpu::CommandEncoder,
        buffer: &wgpu::Buffer,
        offset: usize,
        contents: &mut [u8],
    ) -> Result<(), Error> {
        let size = contents.len().next_multiple_of(4) as u64;
        let readback =
            turn.readback.take().filter(|readback| readback.size() >= size).unwrap_or_else(|| {
                self.device.create_buffer(&wgpu::BufferDescriptor {
                    label: None,
                    size: size.next_power_of_two(),
                    usage: wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
                    mapped_at_creation: false,
                })
            });
        commands.copy_buffer_to_buffer(buffer, offset as u64, &readback, 0, size);
        self.submit(turn, Some(commands))?;
        let (sender, mapped) = mpsc::channel();
        readback.map_async(wgpu::MapMode::Read, ..size, move |result| _ = sender.send(result));
        self.wait(turn)?;
        mapped.try_recv().map_err(failed)?.map_err(failed)?;
        contents
            .copy_from_slice(&readback.get_mapped_range(..size).map_err(failed)?[..contents.len()]);
        readback.unmap();
        turn.readback = Some(readback);
        Ok(())
    }
}
