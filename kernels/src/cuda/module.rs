//! Compiles shaders, and caches the result. The driver keeps its own cache on disk, by the PTX's text.

use super::Pool;
use super::context::{Context, Handle, check, failed};
use crate::gpu::{Shader, lock};
use crate::{Cache, Error, ptx};
use cudarc::driver::result;
use cudarc::driver::sys::{self, CUjit_option};
use rustc_hash::FxHashMap;
use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::{Arc, Mutex};

/// A compiled shader.
#[derive(Clone)]
pub struct Function {
    pub handle: Handle<sys::CUfunction>,
    _module: Arc<Module>,
}

struct Module {
    handle: Handle<sys::CUmodule>,
    context: Arc<Context>,
}

pub struct Functions {
    context: Arc<Context>,
    cache: Mutex<Cache<Shader, Function>>,
}

impl Functions {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, cache: Mutex::new(Cache::new(Shader::CACHE_CAPACITY)) }
    }

    /// A function for each shader. The new ones are compiled as one module, which is faster than each
    /// alone, and counted in `pool`. Other threads go on meanwhile.
    pub fn get(&self, shaders: &[&Shader], pool: &Pool) -> Result<Vec<Function>, Error> {
        let known: Vec<_> =
            shaders.iter().map(|&shader| lock(&self.cache).get(shader).cloned()).collect();
        let (mut places, mut new) = (FxHashMap::default(), Vec::new());
        for (&shader, _) in shaders.iter().zip(&known).filter(|pair| pair.1.is_none()) {
            places.entry(shader).or_insert_with(|| {
                new.push(shader);
                new.len() - 1
            });
        }
        let mut compiled = Vec::new();
        if !new.is_empty() {
            let source = ptx::print(new.iter().copied(), self.context.target);
            let module = Arc::new(Module::load(source, self.context.clone())?);
            pool.count(|counters| counters.kernels_compiled += new.len() as u64);
            for (nth, shader) in new.into_iter().enumerate() {
                let function = module.function(ptx::entry_name(nth))?;
                lock(&self.cache).insert(shader.clone(), function.clone(), shader.cache_weight());
                compiled.push(function);
            }
        }
        let function = |(shader, known): (_, Option<_>)| {
            known.unwrap_or_else(|| compiled[places[shader]].clone())
        };
        Ok(shaders.iter().zip(known).map(function).collect())
    }
}

fn terminated(text: String) -> CString {
    CString::new(text).expect("PTX has no zero bytes")
}

impl Module {
    fn load(source: String, context: Arc<Context>) -> Result<Self, Error> {
        context.enter()?;
        let (source, mut handle, mut log) = (terminated(source), ptr::null_mut(), [0u8; 2048]);
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
        // SAFETY: the source ends in a zero, each option has its value, and the log has that size.
        let status = unsafe {
            let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
            sys::cuModuleLoadDataEx(&mut handle, source.as_ptr().cast(), 2, options, values)
        };
        check(status).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Error::Failed(format!("{error} {log}").trim_end().into())
        })?;
        Ok(Self { handle: Handle(handle), context })
    }

    fn function(self: &Arc<Self>, name: String) -> Result<Function, Error> {
        // SAFETY: the module is loaded, and the result keeps it so.
        let handle = unsafe { result::module::get_function(self.handle.0, terminated(name)) };
        Ok(Function { handle: Handle(handle.map_err(failed)?), _module: self.clone() })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let _ = self.context.finish();
        // SAFETY: none of its functions is left, or queued.
        unsafe { sys::cuModuleUnload(self.handle.0) };
    }
}
