package plugbridge.kit;

import io.grpc.ChannelCredentials;
import io.grpc.ConnectivityState;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.shaded.io.netty.channel.ChannelOption;
import io.grpc.netty.shaded.io.netty.channel.EventLoopGroup;
import io.grpc.netty.shaded.io.netty.channel.socket.nio.NioDomainSocketChannel;
import io.grpc.netty.shaded.io.netty.channel.socket.nio.NioSocketChannel;
import io.grpc.stub.MetadataUtils;
import java.net.InetSocketAddress;
import java.net.UnixDomainSocketAddress;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;
import plugbridge.v1.ChatResponse;
import plugbridge.v1.LlmAccess;
import plugbridge.v1.LlmServiceGrpc;

/** The connections to the gateways of the bridges that call this plugin. */
final class GatewayClient implements LlmGateway.Transport {
  // There is one channel for each bridge, and bridges come and go. Past this many the oldest is
  // dropped; it closes when its last RPC has ended.
  private static final int MAX_CHANNELS = 32;

  private record Peer(String address, boolean tls) {}

  private final Map<Peer, ManagedChannel> channels = new LinkedHashMap<>();
  private final Security security;
  private final EventLoopGroup loops;

  GatewayClient(Security security, EventLoopGroup loops) {
    this.security = security;
    this.loops = loops;
  }

  @Override
  public Iterator<ChatResponse> chat(LlmAccess access, plugbridge.v1.ChatRequest request) {
    var headers = new Metadata();
    headers.put(Security.key("plugbridge-token"), access.getToken());
    return LlmServiceGrpc.newBlockingStub(channel(new Peer(access.getAddress(), access.getTls())))
        .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers))
        .chat(request);
  }

  private synchronized ManagedChannel channel(Peer peer) {
    // A channel that failed refuses RPCs until its backoff ends, though the bridge may be back.
    if (channels.containsKey(peer)
        && channels.get(peer).getState(false) == ConnectivityState.TRANSIENT_FAILURE) {
      channels.remove(peer).shutdown();
    }
    ManagedChannel channel = channels.computeIfAbsent(peer, this::connect);
    if (channels.size() > MAX_CHANNELS) {
      channels.remove(channels.keySet().iterator().next()).shutdown();
    }
    return channel;
  }

  private ManagedChannel connect(Peer peer) {
    ChannelCredentials credentials =
        peer.tls() ? security.channelCredentials() : InsecureChannelCredentials.create();
    NettyChannelBuilder builder;
    if (peer.address().startsWith("unix:")) {
      builder =
          NettyChannelBuilder.forAddress(Security.parseAddress(peer.address()), credentials)
              .channelType(NioDomainSocketChannel.class, UnixDomainSocketAddress.class)
              .withOption(ChannelOption.SO_KEEPALIVE, null)
              .overrideAuthority("localhost");
    } else {
      builder =
          NettyChannelBuilder.forTarget("dns:///" + peer.address(), credentials)
              .channelType(NioSocketChannel.class, InetSocketAddress.class);
    }
    return builder.eventLoopGroup(loops).proxyDetector(address -> null).build();
  }
}
