const [url, body] = process.argv.slice(2);
const response = await fetch(url, { method: "POST", body });
console.log(await response.text());
