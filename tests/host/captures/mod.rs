//! The Capture call, through grpcurl and `profiler record --server`.

mod events;
mod limits;
mod requests;
