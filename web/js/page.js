// The site's own page. Unlike a page that embeds the element, it takes a model from its address.
import "./tensorlathe.js";

const url = new URLSearchParams(location.search).get("url");
if (url) document.querySelector("tensor-lathe")?.setAttribute("src", url);
