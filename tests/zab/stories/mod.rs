//! One known way to lose a write each, played up to where it would be lost. The audit watches every
//! step, and healing requires progress, so a story asserts only what is its own.

mod broadcast;
mod election;
mod membership;
mod synchronisation;

const M: u32 = 1;
const N: u32 = 2;
const O: u32 = 3;
