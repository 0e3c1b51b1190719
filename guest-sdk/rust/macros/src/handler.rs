//! Writes the code between the exported `handle` and an author's function.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, FnArg, ItemFn, Result, Signature, Type};

pub fn glue(function: &ItemFn) -> Result<TokenStream> {
    let signature = &function.sig;
    check_plain(signature)?;
    let (visibility, name) = (&function.vis, &signature.ident);
    let runner = format_ident!("run_{}", name);
    let summary = format!("Calls `{name}` as the host would: from the raw event to the outcome.");
    // Hygienic, so that it cannot hide a handler that is itself named `input`.
    let event = Ident::new("input", Span::mixed_site());
    let alone = signature.inputs.len() == 1;
    let arguments = signature.inputs.iter().map(|input| argument(input, &event, alone)).collect::<Result<Vec<_>>>()?;
    let call = quote_spanned!(signature.output.span()=>
        ::sandpost_sdk::IntoOutcome::into_outcome(#name(#(#arguments),*))
    );
    Ok(quote! {
        #[doc = #summary]
        #[allow(dead_code, unused_mut, unused_variables)]
        #visibility fn #runner(mut #event: ::sandpost_sdk::Event) -> ::sandpost_sdk::Outcome {
            #call
        }
        ::sandpost_sdk::__export_handler!(#runner);
    })
}

fn check_plain(signature: &Signature) -> Result<()> {
    if let Some(word) = signature.asyncness {
        return Err(Error::new(word.span, "a handler is not `async`: the host runs other events while this one waits"));
    }
    match signature.generics.type_params().next() {
        Some(parameter) => Err(Error::new_spanned(parameter, "a handler cannot be generic over types")),
        None => Ok(()),
    }
}

/// `&[u8]` and `&str` implement `Deserialize` too, so traits alone cannot tell them from JSON: the `&` decides.
fn argument(input: &FnArg, event: &Ident, alone: bool) -> Result<TokenStream> {
    let FnArg::Typed(input) = input else {
        return Err(Error::new_spanned(input, "a handler is a free function, with no `self`"));
    };
    let span = input.ty.span();
    let private = quote_spanned!(span=> ::sandpost_sdk::__private);
    match ungrouped(&input.ty) {
        Type::Reference(_) => Ok(quote_spanned!(span=> #private::View::view(&#event)?)),
        owned => {
            check_unambiguous(owned)?;
            Ok(match alone {
                true => quote_spanned!(span=> #private::Input::take(&mut #event)?),
                false => quote_spanned!(span=> #private::Input::read(&#event)?),
            })
        }
    }
}

/// A type that came through `macro_rules!` arrives in invisible brackets.
fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        other => other,
    }
}

/// These look like the raw payload but would be parsed as JSON, and reject every event.
fn check_unambiguous(ty: &Type) -> Result<()> {
    match ty.to_token_stream().to_string().replace(' ', "").as_str() {
        "String" => Err(Error::new_spanned(ty, "take `&str` for the payload as text")),
        "Vec<u8>" => Err(Error::new_spanned(ty, "take `&[u8]` for the raw payload, or `Event` to own it")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_cannot_be_a_handler_is_told_what_to_change() {
        for (source, advice) in [
            ("async fn f() {}", "not `async`"),
            ("fn f<T>(input: T) {}", "generic"),
            ("fn f(&self) {}", "no `self`"),
            ("fn f(text: String) {}", "take `&str`"),
            ("fn f(bytes: Vec<u8>) {}", "take `&[u8]`"),
        ] {
            let error = glue(&syn::parse_str(source).unwrap()).unwrap_err().to_string();
            assert!(error.contains(advice), "{source}: {error}");
        }
    }
}
