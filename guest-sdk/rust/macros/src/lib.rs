//! The attributes of `sandpost-sdk`, which documents and re-exports them.

mod handler;
mod interceptor;

use proc_macro::TokenStream;
use syn::parse::{Nothing, Parse};

/// Exports a plain function as the plugin's handler.
#[proc_macro_attribute]
pub fn handler(arguments: TokenStream, item: TokenStream) -> TokenStream {
    append(arguments, item, handler::glue)
}

/// Exports an `impl Interceptor` block as the plugin's interceptor.
#[proc_macro_attribute]
pub fn interceptor(arguments: TokenStream, item: TokenStream) -> TokenStream {
    append(arguments, item, interceptor::glue)
}

/// Keeps the item as written, even beside an error, so that one mistake gives one message.
fn append<Item: Parse>(
    arguments: TokenStream,
    mut item: TokenStream,
    glue: fn(&Item) -> syn::Result<proc_macro2::TokenStream>,
) -> TokenStream {
    let glue = syn::parse::<Nothing>(arguments).and_then(|_| glue(&syn::parse(item.clone())?));
    item.extend(TokenStream::from(glue.unwrap_or_else(syn::Error::into_compile_error)));
    item
}
