//! Writes the code between the exported `enter` and `leave` and an author's `impl`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, ItemImpl, Result};

pub fn glue(block: &ItemImpl) -> Result<TokenStream> {
    let ty = &block.self_ty;
    if block.trait_.is_none() || !block.generics.params.is_empty() {
        return Err(Error::new_spanned(ty, "expected `impl Interceptor for YourType`, with no generics"));
    }
    Ok(quote!(::sandpost_sdk::__export_interceptor!(#ty);))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_that_implements_no_trait_is_told_what_to_write() {
        let error = glue(&syn::parse_quote!(impl Timer {})).unwrap_err();
        assert!(error.to_string().contains("impl Interceptor for"));
    }
}
