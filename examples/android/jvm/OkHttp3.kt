// Debian has OkHttp 3, in which these two properties are methods. Leave this file out with OkHttp 4 or later.
package tokentee

import okhttp3.Response
import okhttp3.ResponseBody

internal val Response.code: Int get() = code()
internal val Response.body: ResponseBody? get() = body()
