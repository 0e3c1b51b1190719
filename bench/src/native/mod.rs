//! The native baselines: the job on async-nats with no sandbox. The benchmark starts itself to run one.

mod core_loop;
mod durable_loop;
pub mod price;

use anyhow::{Context, Result};
use bytes::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Form {
    /// A core subscription, with a hop count on each output.
    Core,
    /// The same with no header at all.
    Bare,
    /// As `Core`, but posts each payload as it came.
    Echo,
    Pipelined,
    OneReplySubject,
    OneByOne,
}

pub async fn serve(form: Form, url: &str) -> Result<()> {
    let client = async_nats::connect(url).await?;
    match form {
        Form::Core | Form::Bare => core_loop::serve(client, form == Form::Core, |order| price_order(&order)).await,
        Form::Echo => core_loop::serve(client, true, Ok).await,
        Form::Pipelined => durable_loop::pipelined(client).await,
        Form::OneReplySubject => durable_loop::one_reply_subject(client).await,
        Form::OneByOne => durable_loop::one_by_one(client).await,
    }
}

fn price_order(order: &[u8]) -> Result<Bytes> {
    Ok(price::price(order).context("not an order")?.into())
}
