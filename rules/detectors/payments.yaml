# Payments and commerce. Keys that are meant to be published, such as Stripe's pk_, are left out.
credentials:
  - type: STRIPE_SECRET_KEY
    pattern: '[sr]k_(?:live|test)_[A-Za-z0-9]{24,247}'
    hosts: ["*.stripe.com"]
  - type: STRIPE_WEBHOOK_SECRET
    pattern: 'whsec_[A-Za-z0-9+/]{32,64}={0,2}'
  - type: SQUARE_ACCESS_TOKEN
    pattern: 'sq0atp-[\w-]{22}'
    hosts: &square [connect.squareup.com, connect.squareupsandbox.com]
  - type: SQUARE_ACCESS_TOKEN
    named: square
    pattern: 'EAAA[\w-]{60}'
    hosts: *square
  - type: SQUARE_APP_SECRET
    pattern: 'sq0cs[pb]-[\w-]{43}'
    hosts: *square
    places: ["header:authorization", body]
  - type: BRAINTREE_ACCESS_TOKEN
    pattern: 'access_token\$(?:production|sandbox)\$[a-z0-9]{16}\$[0-9a-f]{32}'
    hosts: ["*.braintreegateway.com", "*.braintree-api.com"]
  - type: PAYPAL_CLIENT_SECRET
    named: paypal
    pattern: 'E[\w-]{79}'
    hosts: ["*.paypal.com"]
  - type: ADYEN_API_KEY
    named: adyen
    pattern: 'AQE[A-Za-z0-9+/]{60,200}'
    hosts: ["*.adyen.com", "*.adyenpayments.com"]
    places: ["header:x-api-key"]
  - type: RAZORPAY_SECRET
    named: razorpay
    pattern: '[A-Za-z0-9]{24}'
    hosts: [api.razorpay.com]
  - type: FLUTTERWAVE_SECRET_KEY
    pattern: 'FLWSECK(?:_TEST)?-[0-9a-f]{32}-X'
    hosts: [api.flutterwave.com]
  - type: MERCADO_PAGO_TOKEN
    pattern: 'APP_USR-\d{12,18}-\d{6}-[0-9a-f]{32}-\d{6,12}'
    hosts: [api.mercadopago.com]
  - type: PADDLE_API_KEY
    pattern: 'pdl_(?:live|sdbx)_apikey_[a-z0-9]{26}_[A-Za-z0-9]{22}_[A-Za-z0-9]{3}'
    hosts: ["*.paddle.com"]
  - type: PLAID_ACCESS_TOKEN
    pattern: 'access-(?:production|development|sandbox)-[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}'
    hosts: ["*.plaid.com"]
    places: [body]
  - type: GOCARDLESS_TOKEN
    named: gocardless
    pattern: '(?:live|sandbox)_[\w-]{40}'
    hosts: ["*.gocardless.com"]
  - type: MOLLIE_API_KEY
    named: mollie
    pattern: '(?:live|test)_[A-Za-z0-9]{30}'
    hosts: [api.mollie.com]
  - type: WECHAT_PAY_KEY
    named: 'wx.?pay|wechat.?pay|mch.?key|api.?v3'
    pattern: '[A-Za-z0-9]{32}'
  - type: SHOPIFY_ACCESS_TOKEN
    pattern: 'shp(?:at|ca|pa)_[0-9a-f]{32}'
    hosts: ["*.myshopify.com"]
    places: ["header:x-shopify-access-token", "header:authorization"]
  - type: SHOPIFY_APP_SECRET
    pattern: 'shpss_[0-9a-f]{32}'
    hosts: ["*.myshopify.com"]
    places: [body]
  - type: EASYPOST_API_KEY
    pattern: 'EZ[AT]K[A-Za-z0-9]{54}'
    hosts: [api.easypost.com]
  - type: SHIPPO_TOKEN
    pattern: 'shippo_(?:live|test)_[0-9a-f]{40}'
    hosts: [api.goshippo.com]
  - type: DUFFEL_TOKEN
    pattern: 'duffel_(?:live|test)_[\w-]{43}'
    hosts: [api.duffel.com]
  - type: BINANCE_API_KEY
    named: binance
    pattern: '[A-Za-z0-9]{64}'
    hosts: ["*.binance.com"]
    places: ["header:x-mbx-apikey"]
