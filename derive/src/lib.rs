//! `#[derive(Module)]`, which `fusegrad::nn` re-exports and documents.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Fields, LitStr, Member, Result, Type, parse_quote};

/// Implements `Module` by visiting each field under its name.
///
/// | on a field | effect |
/// |---|---|
/// | `#[module(rename = "name")]` | its state has another name |
/// | `#[module(flatten)]` | its state is named as if it were this module's own |
/// | `#[module(skip)]` | it is left out, and may have any type |
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    syn::parse(input).and_then(expand).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(input: DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let mut types = Vec::new();
    let arms = match &input.data {
        Data::Struct(data) => vec![arm(quote!(Self), &data.fields, false, &mut types)?],
        Data::Enum(data) => {
            let arms = data.variants.iter().map(|variant| {
                let (name, fields) = (&variant.ident, &variant.fields);
                let only_wraps = matches!(fields, Fields::Unnamed(_)) && fields.len() == 1;
                arm(quote!(Self::#name), fields, only_wraps, &mut types)
            });
            arms.collect::<Result<_>>()?
        }
        Data::Union(_) => return Err(Error::new(name.span(), "a union cannot be a module")),
    };

    let mut generics = input.generics.clone();
    let parameters: Vec<&Ident> = input.generics.type_params().map(|param| &param.ident).collect();
    for ty in types {
        // A bound on a type that contains this one would be circular.
        let is_recursive = mentions(ty.to_token_stream(), &[name, &format_ident!("Self")]);
        if mentions(ty.to_token_stream(), &parameters) && !is_recursive {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: ::fusegrad::nn::Visit));
        }
    }
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let label = name.unraw().to_string();
    Ok(quote! {
        #[automatically_derived]
        impl #impl_generics ::fusegrad::nn::Visit for #name #type_generics #where_clause {
            fn visit(&self, visitor: &mut ::fusegrad::nn::Visitor<'_>) {
                visitor.module(#label);
                match *self { #(#arms)* }
            }
        }

        #[automatically_derived]
        impl #impl_generics ::fusegrad::nn::Module for #name #type_generics #where_clause {}
    })
}

/// The match arm that visits `fields`, whose types are added to `types`.
fn arm<'f>(
    path: TokenStream,
    fields: &'f Fields,
    is_flat: bool,
    types: &mut Vec<&'f Type>,
) -> Result<TokenStream> {
    let (mut bindings, mut visits) = (Vec::new(), Vec::new());
    for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
        let usual = match &member {
            _ if is_flat => Naming::Flat,
            Member::Named(name) => Naming::Under(name.unraw().to_string()),
            Member::Unnamed(_) => Naming::Under(index.to_string()),
        };
        let binding = format_ident!("__field{index}", span = field.ty.span());
        let visitor = quote!(visitor);
        visits.push(match naming(field, usual)? {
            Naming::Skipped => continue,
            Naming::Flat => {
                quote_spanned!(field.ty.span()=> ::fusegrad::nn::Visit::visit(#binding, #visitor);)
            }
            Naming::Under(name) => quote!(#visitor.field(#name, #binding);),
        });
        bindings.push(quote!(#member: ref #binding,));
        types.push(&field.ty);
    }
    Ok(quote!(#path { #(#bindings)* .. } => { #(#visits)* }))
}

enum Naming {
    Under(String),
    Flat,
    Skipped,
}

/// What a field's attributes ask for, or else `naming`.
fn naming(field: &Field, mut naming: Naming) -> Result<Naming> {
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|meta| {
            naming = match meta.path.get_ident().map(Ident::to_string).as_deref() {
                Some("skip") => Naming::Skipped,
                Some("flatten") => Naming::Flat,
                Some("rename") => Naming::Under(meta.value()?.parse::<LitStr>()?.value()),
                _ => return Err(meta.error("expected `skip`, `flatten` or `rename = \"name\"`")),
            };
            Ok(())
        })?;
    }
    Ok(naming)
}

fn mentions(tokens: TokenStream, names: &[&Ident]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(name) => names.contains(&&name),
        TokenTree::Group(group) => mentions(group.stream(), names),
        TokenTree::Punct(_) | TokenTree::Literal(_) => false,
    })
}
